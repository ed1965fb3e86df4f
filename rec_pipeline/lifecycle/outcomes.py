"""The `outcomes` step: published lists, scored against the events that came afterwards.

Each artifact carries on the figures of the one before, so they outlast their lists. It names no user.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from rec_pipeline import progress
from rec_pipeline.data.events import Events
from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import day_number
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import PipelineError
from rec_pipeline.evaluation.outcomes.facts import Outcome, OutcomesFacts
from rec_pipeline.evaluation.outcomes.scoring import score_lists
from rec_pipeline.evaluation.outcomes.statistics import fall
from rec_pipeline.lifecycle.alerts import alert
from rec_pipeline.lifecycle.dates import today
from rec_pipeline.lifecycle.published_lists import Published, lists_by_date
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe, fingerprint
from rec_pipeline.storage.current import list_parts
from rec_pipeline.storage.snapshot import damage
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)

_CODE_VERSION = 1
_FIRST = Recipe(kind="outcomes", code_version=_CODE_VERSION)
_DOWNLOADS = 8


def latest_outcomes(store: Store) -> Artifact:
    stored = store.all("outcomes")
    return stored[-1] if stored else store.produce(_FIRST, lambda _: OutcomesFacts())


def score_published(pipeline: Pipeline, events: Events, as_of: date) -> Artifact:
    """Scores the lists whose period is over by the end of `as_of`, and tells the webhook of a new fall."""
    store, project = pipeline.store, pipeline.project
    before = latest_outcomes(store)
    known = {one.as_of: one for one in OutcomesFacts.of(before).lists}
    through = events.last_active_day(min(as_of, today() - timedelta(days=1))) or date.min
    if not (over := [one for one in lists_by_date(store) if one.terms.last_day <= through]):
        return before
    scorer = _Scorer(events, Rules.in_force(store, project).excluded, project.data.memory_limit)
    if not (due := [one for one in over if scorer.is_due(one, known.get(one.terms.as_of))]):
        return before
    outcomes = dict(known)
    for outcome in scorer.score(due):
        earlier = [outcomes[day] for day in sorted(outcomes) if day < outcome.as_of]
        outcome.fall = fall(outcome, earlier, project.automation.max_fall)
        outcomes[outcome.as_of] = outcome
    facts = OutcomesFacts(lists=[outcomes[day] for day in sorted(outcomes)])
    inputs = {"earlier": before.version, "scored": fingerprint([one.basis for one in facts.lists])}
    artifact = store.produce(_FIRST.with_more(inputs, {}), lambda _: facts)
    for day, one in outcomes.items():
        if one.fall and not (day in known and known[day].fall) and artifact in store.published:
            log.warning(one.fall)
            alert(project, "outcome_fell", one.fall, as_of=str(day), bundle=one.bundle)
    return artifact


@dataclass(frozen=True)
class _Scorer:
    events: Events
    excluded: UserSet
    memory_limit: int

    def is_due(self, one: Published, known: Outcome | None) -> bool:
        """Late events and exclusions have lists scored again, as long as the store and the log allow it."""
        return not known or (
            known.basis != self._basis(one)
            and self._reaches_back(one)
            and bool(self.events.store.find("recommendations", known.version))
        )

    def score(self, due: Sequence[Published]) -> Iterator[Outcome]:
        parts = self.events.parts(max(one.terms.last_day for one in due))
        with ExitStack() as stack:
            paths = list(
                prefetched(lambda uri: stack.enter_context(self.events.local_part(uri)), parts, _DOWNLOADS)
            )
            for done, one in enumerate(due, 1):
                yield self._outcome(one, paths)
                progress.report("Scoring published lists", done, len(due))

    def _outcome(self, one: Published, events: Sequence[Path]) -> Outcome:
        lists, terms = one.lists, one.terms
        if not self._reaches_back(one):
            log.warning(
                "The log begins after %s, so it does not show who returned to those lists.", terms.as_of
            )
        left_out = UserSet(self.excluded.hashes | Rules.of_lists(lists).excluded.hashes)
        with ExitStack() as stack:
            paths = {
                kind: [_checked_copy(lists, name, stack) for name in names]
                for kind, names in list_parts(lists).items()
            }
            figures = score_lists(events, paths, terms, left_out, self.memory_limit)
        return Outcome(
            **dict(terms),
            **dict(figures),
            version=lists.version,
            bundle=lists.inputs["bundle"],
            basis=self._basis(one),
        )

    def _reaches_back(self, one: Published) -> bool:
        return (self.events.first_day or date.max) <= one.terms.as_of

    def _basis(self, one: Published) -> str:
        """Without the earlier days, or a log that drops its oldest file would be scored anew each night."""
        first, days = day_number(one.terms.as_of) + 1, self.events.summary.hashes.days
        period = [days.get(day) for day in range(first, first + one.terms.days)]
        return fingerprint(one.lists.version, period, self._reaches_back(one), sorted(self.excluded.hashes))


def _checked_copy(lists: Artifact, name: str, stack: ExitStack) -> Path:
    """The file on this machine, until `stack` closes."""
    if problem := damage(lists.file(name), lists.manifest.files[name]):
        raise PipelineError(f"{problem}. Remove {lists.uri}, whose lists cannot be scored.")
    return stack.enter_context(files.local_copy(lists.file(name)))
