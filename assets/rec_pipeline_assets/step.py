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
from rec_pipeline_resources.store import last_materialization

POOL = "training"
"""The concurrency pool of the assets that start ranks."""
COMMAND_TAG = "rec-pipeline/command"
"""Marks a run of the command line, which raises its own alert."""
UI = "REC_PIPELINE_UI"
"""The variable that marks the runs under `rec-pipeline ui`."""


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


def applying_rules(resource: str) -> dg.HookDefinition:
    """Applies new exclusions and blocks to the current lists, even though the run failed."""

    @dg.failure_hook(required_resource_keys={resource})
    def apply_rules(context: dg.HookContext) -> None:
        error, project = context.op_exception, getattr(context.resources, resource).project
        if isinstance(error, Exception) and not isinstance(error.__cause__, StoppedError):
            with suppress(InputError):  # The settings themselves are at fault.
                apply_rules_after_failure(open_pipelines(project.models()))

    return apply_rules


def materialized(pipeline: Pipeline, artifact: Artifact, metadata: Mapping[str, Any]) -> dg.Output[Artifact]:
    """An asset's output, with the artifact's version as its data version."""
    known = {name: value for name, value in metadata.items() if value is not None}
    return dg.Output(
        artifact,
        data_version=dg.DataVersion(artifact.version),
        metadata={"version": artifact.version, "reused": artifact not in pipeline.store.published, **known},
    )


def amended(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    partition: str | None,
    changes: Mapping[str, dg.MetadataValue],
    run_id: str | None = None,
) -> dg.AssetMaterialization | None:
    """The run's or else the latest materialization, with this metadata changed; `None` if it has that.

    An asset's page shows no observation, so news of the asset has to be a materialization.
    """
    last = last_materialization(instance, run_id, key, partition)
    if not last or all(last.metadata.get(name) == value for name, value in changes.items()):
        return None
    metadata = {**last.metadata, **changes}
    return dg.AssetMaterialization(key, metadata=metadata, partition=last.partition, tags=last.tags)
