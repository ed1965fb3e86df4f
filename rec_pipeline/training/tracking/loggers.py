"""TensorBoard, W&B and MLflow behind Fabric's `Logger`. A run is named by its checkpoint's version."""

import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning_fabric.loggers import Logger, TensorBoardLogger

from rec_pipeline.config.base import flatten
from rec_pipeline.config.outputs import TrackingSettings
from rec_pipeline.storage import files

_UPLOAD_SECONDS = 60


@contextmanager
def open_loggers(settings: TrackingSettings, version: str, uri: str, scratch: Path) -> Iterator[list[Logger]]:
    """`uri` is the run's folder for logs in the store."""
    loggers: list[Logger] = []
    status = "failed"
    try:
        if "tensorboard" in settings.loggers:
            loggers.append(_TensorBoard(uri, scratch))
        if "wandb" in settings.loggers:
            loggers.append(_WandB(settings.project, version))
        if "mlflow" in settings.loggers:
            loggers.append(_MLflow(settings.project, version))
        yield loggers
        status = "success"
    finally:
        for logger in loggers:
            logger.finalize(status)


class _TensorBoard(TensorBoardLogger):
    """Writes locally and copies to the store periodically, since a bucket's objects cannot be appended to."""

    def __init__(self, uri: str, scratch: Path) -> None:
        super().__init__(scratch, name="tensorboard", version="")
        self._uri = uri
        self._copied_at = -float(_UPLOAD_SECONDS)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self.experiment.add_text("settings", f"```\n{json.dumps(params, indent=2)}\n```")

    def save(self) -> None:
        if files.is_local(self._uri) or time.monotonic() - self._copied_at >= _UPLOAD_SECONDS:
            self.experiment.flush()
            self._copy()

    def finalize(self, status: str) -> None:
        super().finalize(status)
        self._copy()

    def _copy(self) -> None:
        for path in Path(self.log_dir).glob("events.*"):
            files.move_in(shutil.copyfile(path, path.with_name("copy")), files.join(self._uri, path.name))
        self._copied_at = time.monotonic()


class _Service(Logger):
    def __init__(self, project: str, version: str) -> None:
        self._project, self._version = project, version

    @property
    def name(self) -> str:
        return self._project

    @property
    def version(self) -> str:
        return self._version


class _WandB(_Service):
    def __init__(self, project: str, version: str) -> None:
        import wandb

        super().__init__(project, version)
        self._run = wandb.init(project=project, id=version, name=version, resume="allow")
        # W&B's own step cannot go back, which a resumed run does.
        self._run.define_metric("*", step_metric="step")

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self._run.config.update(params, allow_val_change=True)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._run.log({**metrics, "step": step})

    def finalize(self, status: str) -> None:
        self._run.finish(exit_code=int(status != "success"))


class _MLflow(_Service):
    """Each attempt is a run of its own, because MLflow's parameters cannot change and the placement can."""

    def __init__(self, project: str, version: str) -> None:
        import mlflow

        super().__init__(project, version)
        self._mlflow = mlflow
        mlflow.set_experiment(project)
        mlflow.start_run(run_name=version)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self._mlflow.log_params(flatten(params))

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        named = {name.replace("@", "_at_"): value for name, value in metrics.items()}  # MLflow refuses an @.
        self._mlflow.log_metrics(named, step, synchronous=False)

    def finalize(self, status: str) -> None:
        self._mlflow.flush_async_logging()
        self._mlflow.end_run("FINISHED" if status == "success" else "FAILED")
