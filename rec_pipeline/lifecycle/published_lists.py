"""Which lists stand for each date, and which of them still wait to be scored."""

from dataclasses import dataclass
from datetime import date

from rec_pipeline.evaluation.outcomes.facts import OutcomesFacts, Terms
from rec_pipeline.lifecycle.facts import RecommendationFacts
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.publications import ever_published
from rec_pipeline.storage.store import Store


@dataclass(frozen=True)
class Published:
    lists: Artifact
    terms: Terms


def lists_by_date(store: Store) -> list[Published]:
    """For each date, the last lists that were published before those of a later date; oldest first."""
    chosen: dict[date, Published] = {}
    for lists in ever_published(store):
        terms = RecommendationFacts.of(lists).terms
        if terms and (terms.as_of not in chosen or terms.as_of == max(chosen)):
            chosen[terms.as_of] = Published(lists, terms)
    return [chosen[day] for day in sorted(chosen)]


def unscored(store: Store, outcomes: OutcomesFacts) -> list[Published]:
    scored = {one.as_of for one in outcomes.lists}
    return [one for one in lists_by_date(store) if one.terms.as_of not in scored]
