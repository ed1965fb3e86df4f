"""The `events` and `dataset` steps."""

import logging
from datetime import date

from rec_pipeline.config.project import Project
from rec_pipeline.data.events import Events, ingest
from rec_pipeline.steps.by_task import steps_for
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)


def read_events(store: Store, project: Project) -> Events:
    return ingest(store, project.data, steps_for(project.task).reader(project))


def make_dataset(store: Store, project: Project, events: Events, as_of: date) -> Artifact:
    if (last := events.cutoff(as_of)) < as_of:
        log.warning(
            "No day after %s has more than stray events, so the dataset for %s ends there.", last, as_of
        )
    return steps_for(project.task).build_dataset(store, events, as_of, project)
