"""Logging, error handling and outputs that all assets share."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import dagster as dg

from rec_pipeline.errors import DivergedError, InputError, PipelineError, StoppedError
from rec_pipeline.lifecycle.failure import apply_rules_after_failure
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.registry import open_pipelines

POOL = "training"
"""The concurrency pool of the assets that start ranks."""


class _ToRunLog(logging.Handler):
    def __init__(self, context: dg.AssetExecutionContext) -> None:
        super().__init__(logging.WARNING)
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        self._context.log.log(record.levelno, record.getMessage())


@contextmanager
def explained(context: dg.AssetExecutionContext, retries: int = 0) -> Iterator[logging.Logger]:
    """Shows the library's warnings in the run's log, and its failures by their own message."""
    log, handler = logging.getLogger("rec_pipeline"), _ToRunLog(context)
    log.addHandler(handler)
    try:
        yield log
    except PipelineError as error:
        transient = not isinstance(error, InputError | DivergedError | StoppedError)
        if transient and context.retry_number < retries:
            log.warning("%s\nTrying again.", error)
            raise dg.RetryRequested(max_retries=retries) from error
        raise dg.Failure(str(error), allow_retries=transient) from error
    finally:
        log.removeHandler(handler)


@dg.failure_hook(required_resource_keys={"project"})
def apply_rules(context: dg.HookContext) -> None:
    """Applies new exclusions and blocks to the current lists, even though the run failed."""
    error = context.op_exception
    if isinstance(error, Exception) and not isinstance(error.__cause__, StoppedError):
        with suppress(InputError):  # The settings themselves are at fault.
            apply_rules_after_failure(open_pipelines(context.resources.project.models()))


def materialized(pipeline: Pipeline, artifact: Artifact, metadata: Mapping[str, Any]) -> dg.Output[Artifact]:
    """An asset's output, with the artifact's version as its data version."""
    known = {name: value for name, value in metadata.items() if value is not None}
    return dg.Output(
        artifact,
        data_version=dg.DataVersion(artifact.version),
        metadata={"version": artifact.version, "reused": artifact not in pipeline.store.published, **known},
    )
