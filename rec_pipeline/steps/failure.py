"""What must still happen on a night that fails: today's rules reach the lists that are being served."""

import logging
from collections.abc import Mapping

from rec_pipeline.config.project import Project
from rec_pipeline.errors import PipelineError
from rec_pipeline.serving.rules import Rules, as_in_current_lists
from rec_pipeline.steps.erasure import user_columns, writing_to
from rec_pipeline.steps.job import Launch
from rec_pipeline.steps.recommendations import refresh_lists
from rec_pipeline.steps.scrubbing import Scrubber
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)


def apply_rules_after_failure(models: Mapping[str, Project], launch: Launch) -> None:
    """A rule whose own file is bad, or that the failed run did not name, stays as it is."""
    for name, project in models.items():
        try:
            store = Store(project.store)
            has_champion = current_champion(store)
        except PipelineError:  # The store is what failed, and the run has said so.
            continue
        try:
            if has_champion:
                with writing_to({name: project}, "a failed run"):
                    _apply_rules(store, as_in_current_lists(store, project), launch)
        except PipelineError as error:
            log.warning("The current lists could not be made anew either: %s", error)


def _apply_rules(store: Store, project: Project, launch: Launch) -> None:
    rules = Rules.in_force(store, project, lenient=True)
    try:
        refresh_lists(store, project, launch, rules)
    except PipelineError:  # Dropping the excluded users' rows needs no model and no ranks.
        Scrubber(store, rules.excluded, user_columns(store, project)).scrub_current_lists()
        raise
