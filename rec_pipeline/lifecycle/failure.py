"""Applying today's serving rules to the published lists after a failed run."""

import logging
from collections.abc import Mapping

from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle.erasure import user_columns, writing_to
from rec_pipeline.lifecycle.recommendations import as_published, refresh_lists
from rec_pipeline.lifecycle.scrubbing import Scrubber
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import dropped_users, marked_as_dropped

log = logging.getLogger(__name__)


def apply_rules_after_failure(pipelines: Mapping[str, Pipeline]) -> None:
    """Updates each model's lists. A rule stays as it was if its file is bad or the project leaves it out."""
    for name, pipeline in pipelines.items():
        try:
            has_champion = current_champion(pipeline.store)
        except PipelineError:  # The store itself has failed, which the run has reported.
            continue
        try:
            if has_champion:
                with writing_to({name: pipeline}, "a failed run"):
                    _apply_rules(as_published(pipeline))
        except PipelineError as error:
            log.warning("The current lists could not be made anew either: %s", error)


def _apply_rules(pipeline: Pipeline) -> None:
    store = pipeline.store
    rules = Rules.in_force(store, pipeline.project, lenient=True)
    try:
        refresh_lists(pipeline, rules)
    except PipelineError:  # Dropping the excluded users' rows needs no model and no ranks.
        new = rules.excluded.hashes - Rules.of_current_lists(store).excluded.hashes
        metadata = marked_as_dropped(new | dropped_users(store)) if new else None
        Scrubber(store, rules.excluded, user_columns(pipeline)).scrub_current_lists(metadata)
        raise
