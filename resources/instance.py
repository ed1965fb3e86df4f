"""The Dagster instance that holds a store's runs, shared by the command line and the UI."""

import fcntl
import os
from pathlib import Path

import dagster as dg

from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import fingerprint
from rec_pipeline.storage.files import normalize

_SETTINGS = Path(__file__).with_name("dagster.yaml")


def dagster_home(store: str) -> Path:
    """`DAGSTER_HOME`, or else a folder for this store in the user's state folder.

    It is not in the store, because Dagster's SQLite files cannot live in a bucket.
    """
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen).expanduser().absolute()
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return state.absolute() / "rec-pipeline" / fingerprint(normalize(store))


def open_instance(store: str) -> dg.DagsterInstance:
    """For runs in this process. Dagster would otherwise take over its terminal to copy the output."""
    home = dagster_home(store)
    no_capture = {"module": "dagster.core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
    try:
        home.mkdir(parents=True, exist_ok=True)
        with (home / ".rec-pipeline.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Two first runs would both create the tables.
            if not (home / "dagster.yaml").exists():
                (home / "dagster.yaml").write_text(_SETTINGS.read_text())
            instance = dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": no_capture})
            instance.get_runs(limit=1)
            return instance
    except OSError as error:
        raise InputError(
            f"Cannot keep Dagster's history in {home}: {error.strerror}. Set DAGSTER_HOME to another folder."
        ) from None
