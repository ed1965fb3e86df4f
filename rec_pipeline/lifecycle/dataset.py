"""The `events` and `dataset` steps."""

import logging
from datetime import date

from rec_pipeline.data.events import Events, ingest
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact

log = logging.getLogger(__name__)


def read_events(pipeline: Pipeline) -> Events:
    project = pipeline.project
    return ingest(pipeline.store, project.data, pipeline.task.reader(project))


def make_dataset(pipeline: Pipeline, events: Events, as_of: date) -> Artifact:
    if (last := events.cutoff(as_of)) < as_of:
        log.warning(
            "No day after %s has more than stray events, so the dataset for %s ends there.", last, as_of
        )
    return pipeline.task.build_dataset(pipeline.store, events, as_of, pipeline.project)
