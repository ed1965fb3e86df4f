"""The `events` and `dataset` steps."""

import logging
from collections.abc import Sequence
from datetime import date

from rec_pipeline.config.project import Project
from rec_pipeline.data.checks import Finding, check_events
from rec_pipeline.data.events import Events, ingest
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.dates import choose_as_of
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.erasures import ErasureLog
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)


def read_events(pipeline: Pipeline) -> Events:
    project = pipeline.project
    return ingest(pipeline.store, project.data, pipeline.task.reader(project))


def warn_of(events: Events, findings: Sequence[Finding]) -> None:
    minor = (one.message for one in findings if not one.passed and not one.blocking)
    for warning in (*events.summary.warnings, *minor):
        log.warning(warning)


def require_passed(findings: Sequence[Finding]) -> None:
    if problems := [one.message for one in findings if one.blocking and not one.passed]:
        raise InputError("\n".join(problems))


def checked_events(pipeline: Pipeline) -> Events:
    """The events, unless a check that would stop a run fails."""
    require_passed(check_events(events := read_events(pipeline), pipeline.project.data))
    return events


def make_dataset(pipeline: Pipeline, events: Events, as_of: date) -> Artifact:
    if (last := events.cutoff(as_of)) < as_of:
        log.warning(
            "No day after %s has more than stray events, so the dataset for %s ends there.", last, as_of
        )
    return pipeline.task.build_dataset(pipeline.store, events, as_of, pipeline.project)


def dataset_as_of(pipeline: Pipeline, wanted: date | None) -> Artifact:
    """Builds the dataset without Dagster, after the same checks of the events."""
    _require_exclusions(pipeline.store, pipeline.project)
    events = checked_events(pipeline)
    return make_dataset(pipeline, events, choose_as_of(events, pipeline.project, wanted))


def _require_exclusions(store: Store, project: Project) -> None:
    """Refuses to write excluded users back into the store just because their list was not named."""
    if "exclude_users" in project.data.model_fields_set:
        return
    log = ErasureLog.read(store)
    if excluded := (log.erased | Rules.in_force(store, project).excluded.hashes) - log.forgotten:
        raise InputError(
            f"The store {store.uri} keeps {len(excluded):,} user(s) out. "
            "Name their list as data.exclude_users, or set it to null to let them back in."
        )
