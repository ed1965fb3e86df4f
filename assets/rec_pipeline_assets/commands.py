"""The commands' calls into Dagster. The CLI loads this module by name, so the library needs no Dagster."""

import os
import socket
import subprocess
import sys
import uuid
import warnings
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NoReturn

import dagster as dg

from rec_pipeline.config.loading import load_project
from rec_pipeline.errors import PipelineError, StoppedError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store
from rec_pipeline_assets.automation import JOB
from rec_pipeline_assets.graph import assemble
from rec_pipeline_assets.step import COMMAND_TAG, POOL, UI
from rec_pipeline_resources.instance import dagster_home, instance_for_run, open_instance
from rec_pipeline_resources.names import Names
from rec_pipeline_resources.project import ProjectResource

Assets = dict[str, dict[str, Any]]
"""By name, each asset's metadata and its `artifact`."""

_WORKSPACE = Path(__file__).with_name("workspace.yaml")
_TAGS = {COMMAND_TAG: "true", "dagster/max_retries": "0"}
"""Retries are off, because the daemon cannot relaunch a run of the command line."""


def materialize(
    stores: Mapping[str, Store],
    as_of: date,
    first: date,
    file: str | None,
    preset: str | None,
    overrides: Sequence[str],
) -> dict[str, Assets]:
    """Runs the graph of each model in `stores` in this process. `first` is the earliest partition.

    Artifacts that the run made, and did not reuse, join their store's `published`, even if it fails later.
    """
    store = Store(load_project(file, preset, overrides).store).uri
    pinned = [f"store={store}", f"data.first_date={first}"]
    source: dict[str, Any] = {"file": file, "preset": preset, "overrides": [*overrides, *pinned]}
    project = ProjectResource(**source)
    job = assemble(project, until=as_of).resolve_job_def(JOB)
    keys = list(job.asset_layer.executable_asset_keys)
    chosen = [key for key in keys if Names().model_of(key) in stores]
    run_config = {
        "resources": {"project": {"config": source}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    run_id = str(uuid.uuid4())
    with instance_for_run(store) as instance, warnings.catch_warnings():
        for about_dagster_itself in (dg.BetaWarning, dg.PreviewWarning):
            warnings.simplefilter("ignore", about_dagster_itself)
        try:
            job.execute_in_process(
                run_config,
                instance,
                as_of.isoformat(),
                asset_selection=chosen if len(chosen) < len(keys) else None,
                run_id=run_id,
                tags=_TAGS,
            )
        except dg.Failure as failure:
            raise failure.__cause__ or PipelineError(failure.description) from None
        except dg.DagsterExecutionInterruptedError:
            raise StoppedError("The run was stopped. Run again to go on.") from None
        finally:
            assets = _collect(instance, run_id, stores)
    return assets


def _collect(instance: dg.DagsterInstance, run_id: str, stores: Mapping[str, Store]) -> dict[str, Assets]:
    assets: dict[str, Assets] = {model: {} for model in stores}
    for entry in instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION):
        made = entry.asset_materialization
        assert made
        metadata: dict[str, Any] = {name: value.value for name, value in made.metadata.items()}
        artifact = Artifact.open(metadata["uri"])
        model, name = Names().model_of(made.asset_key), made.asset_key.path[-1]
        assets[model][name] = metadata | {"artifact": artifact}
        if not metadata["reused"] and artifact not in stores[model].published:
            stores[model].published.append(artifact)
    return assets


def last_source(store: str) -> dict[str, Any] | None:
    """The `file`, `preset` and `overrides` of the latest run in this store that names them."""
    if not dagster_home(store).exists():
        return None
    with open_instance(store) as instance:
        for run in instance.get_runs(dg.RunsFilter(job_name=JOB), limit=20):
            resources: Any = run.run_config.get("resources", {})
            source = resources.get("project", {}).get("config", {})
            if f"store={store}" in source.get("overrides", []):
                # Drop the `data.first_date` that `materialize` added: the user did not set it.
                is_pinned = COMMAND_TAG in run.tags
                return {**source, "overrides": source["overrides"][: -1 if is_pinned else None]}
    return None


def serve_ui(
    store: str, port: int, file: str | None, preset: str | None, overrides: Sequence[str]
) -> NoReturn:
    """Replaces this process with `dagster dev`, which runs the UI and the daemon on loopback.

    The gateway has the `port`, and ends with this process.
    """
    with open_instance(store) as instance:
        # The daemon holds no run back for a pool that it sees for the first time, as in a first backfill.
        if POOL not in (pools := instance.event_log_storage).get_concurrency_keys():
            pools.initialize_concurrency_limit_to_default(POOL)
    project = ProjectResource(file=file, preset=preset, overrides=list(overrides))
    environment = os.environ | project.to_environment() | {"DAGSTER_HOME": str(dagster_home(store)), UI: "1"}
    environment.setdefault("PYTHONWARNINGS", "ignore:Function `dev_command`,ignore:Parameter `data_version`")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        behind = str(probe.getsockname()[1])
    module = [sys.executable, "-P", "-m"]
    command = [*module, "dagster", "dev", "--workspace", str(_WORKSPACE)]
    command += ["--host", "127.0.0.1", "--port", behind, "--log-level", "warning"]
    in_front = [*module, "rec_pipeline.cli.gateway", store, str(port), behind]
    with subprocess.Popen(in_front, stdin=subprocess.PIPE, start_new_session=True) as gateway:
        assert gateway.stdin
        os.set_inheritable(gateway.stdin.fileno(), True)
        os.execve(sys.executable, command, environment)
