"""The Dagster instance that holds a store's runs, shared by the command line and the UI."""

import fcntl
import logging
import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import dagster as dg
import yaml

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage.artifact import fingerprint
from rec_pipeline.storage.disk import nearest_existing
from rec_pipeline.storage.files import normalize
from rec_pipeline_resources import liveness

log = logging.getLogger("rec_pipeline")

POSTGRES_VARIABLE = "REC_PIPELINE_POSTGRES_URL"

_SETTINGS = Path(__file__).with_name("dagster.yaml")
_POSTGRES = {"postgres": {"postgres_url": {"env": POSTGRES_VARIABLE}}}


def dagster_home(store: str) -> Path:
    """`DAGSTER_HOME`, or else a folder for this store in the user's state folder.

    It is not in the store, because Dagster's SQLite files cannot live in a bucket.
    """
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen).expanduser().absolute()
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return state.absolute() / "rec-pipeline" / fingerprint(normalize(store))


def open_instance(store: str) -> dg.DagsterInstance:
    """Opens the instance for runs in this process, without Dagster's capture of the terminal's output."""
    home = dagster_home(store)
    no_capture = {"module": "dagster.core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
    try:
        home.mkdir(parents=True, exist_ok=True)
        with (home / ".rec-pipeline.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Two first runs would both create the tables.
            _prepare_settings(home / "dagster.yaml")
            _upgrade_settings(home / "dagster.yaml")
            instance = dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": no_capture})
            instance.get_runs(limit=1)
            liveness.watch(instance)
            return instance
    except OSError as error:
        raise InputError(
            f"Cannot keep Dagster's history in {home}: {error.strerror}. Set DAGSTER_HOME to another folder."
        ) from None


def instance_for_run(store: str) -> dg.DagsterInstance:
    """The store's instance, or one in memory if the home is read-only: the store alone decides a result."""
    home = dagster_home(store)
    if os.access(nearest_existing(home), os.W_OK):
        return open_instance(store)
    log.warning(
        "%s is read-only, so Dagster keeps no history of this run. DAGSTER_HOME can name another.", home
    )
    return dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}})


def _prepare_settings(path: Path) -> None:
    """Writes the default settings if there are none. They name the database's variable, not its URL."""
    url = os.environ.get(POSTGRES_VARIABLE)
    if url:
        _require_postgres(url)
    if not path.exists():
        path.write_text(
            _SETTINGS.read_text() + (f"\n{yaml.safe_dump({'storage': _POSTGRES})}" if url else "")
        )
    elif url and POSTGRES_VARIABLE not in path.read_text():
        raise InputError(f"{POSTGRES_VARIABLE} is set, but {path} does not use it. Remove that file.")
    elif not url and POSTGRES_VARIABLE in path.read_text():
        raise InputError(f"{path} keeps Dagster's history in PostgreSQL. Set {POSTGRES_VARIABLE}.")


def _upgrade_settings(path: Path) -> None:
    """Renames the run launcher's module in settings that 0.1.0 wrote, and changes nothing else."""
    text = path.read_text()
    upgraded = re.sub(r"(?<![\w.])resources\.liveness\b", liveness.__name__, text)
    if upgraded != text:
        with suppress(OSError):  # A read-only file will do for a run in this process: it needs no launcher.
            path.write_text(upgraded)


def _require_postgres(url: str) -> None:
    """Checks the connection first, since Dagster would retry for seconds and then print a traceback."""
    if not (find_spec("dagster_postgres") and find_spec("psycopg2")):
        raise InputError(f"{POSTGRES_VARIABLE} needs dagster-postgres and psycopg2. See docs/install.md.")
    import psycopg2

    scheme = re.match(r"postgres(ql)?(\+psycopg2)?://", url)
    malformed = InputError(f"{POSTGRES_VARIABLE} must be postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
    if not scheme:
        raise malformed
    address = url[scheme.end() :]
    try:
        psycopg2.connect(f"postgresql://{address}", connect_timeout=30).close()
    except psycopg2.ProgrammingError:  # The error would quote the password.
        raise malformed from None
    except psycopg2.OperationalError as error:
        kind = InputError if "FATAL" in str(error) else PipelineError
        raise kind(f"Cannot use the database in {POSTGRES_VARIABLE}: {str(error).strip()}") from None
    # Dagster is written for psycopg2, and SQLAlchemy would choose another driver. Its processes inherit this.
    os.environ[POSTGRES_VARIABLE] = f"postgresql+psycopg2://{address}"
