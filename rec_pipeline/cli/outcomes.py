"""`outcomes`: how published lists did on the events that came afterwards."""

import logging
from datetime import date
from typing import Any

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.data.events import Events
from rec_pipeline.errors import InputError
from rec_pipeline.evaluation.outcomes.facts import OutcomesFacts
from rec_pipeline.lifecycle.dataset import checked_events
from rec_pipeline.lifecycle.dates import choose_as_of
from rec_pipeline.lifecycle.outcomes import score_published
from rec_pipeline.lifecycle.published_lists import unscored
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.serving.opening import champion_bundle
from rec_pipeline.storage.erasures import erasure_count
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline

log = logging.getLogger(__name__)


def update_outcomes(source: Source, as_of: date | None) -> dict[str, Any]:
    pipeline = open_pipeline(source.load(RETRIEVAL))
    store = pipeline.store
    if (task := pipeline.task_of(champion_bundle(store)).traits) is not RETRIEVAL:
        raise InputError(f"{store.uri} holds a {task.name} model, and only a recommender's lists are scored.")
    with source.writing("outcomes"), showing_progress(), store.undoing_on_bad_input():
        if events := _events(pipeline):
            if not events.timed:
                raise InputError("The log has no times, so it does not show what came after a list.")
            score_published(pipeline, events, choose_as_of(events, pipeline.project, as_of))
    return stored_outcomes(store)


def stored_outcomes(store: Store) -> dict[str, Any]:
    outcomes = OutcomesFacts.latest(store)
    return {
        "lists": [one.model_dump(mode="json", exclude={"basis"}) for one in outcomes.lists],
        "waiting": [
            one.terms.as_json("as_of", "days") | {"last_day": str(one.terms.last_day)}
            for one in unscored(store, outcomes)
        ],
    }


def _events(pipeline: Pipeline) -> Events | None:
    """The source files as they are now. Given only a store, the events that it converted last."""
    store = pipeline.store
    if pipeline.project.data.events:
        return checked_events(pipeline)
    for last in store.all("events")[-1:]:
        if last.settings.get("erasures", 0) == erasure_count(store):
            return Events(store, last)
    log.warning("Nothing new is scored until the events are read again. Name the project file, or --events.")
    return None
