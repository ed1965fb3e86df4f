"""From histories to lists. Validation, evaluation, the nightly files, HTTP and `Recommender` call this."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query, Source
from rec_pipeline.tasks.recommend.sources.pairs import keys_of


class CandidateRanker(Protocol):
    candidates: int
    """How many of the source's best items it orders."""

    def scores(
        self,
        user_ids: pa.Array,
        histories: Sequences,
        item_ids: pa.Array,
        candidates: np.ndarray,
        context: Mapping[str, object] | None,
    ) -> np.ndarray: ...


@dataclass(frozen=True, kw_only=True)
class Lists(Ranking):
    personalized: np.ndarray
    """bool `[users]`: false for those who got only the fill's items, or none."""


@dataclass(frozen=True)
class Policy:
    """A source or a blend, perhaps a ranker over its candidates, and a source that fills up short lists."""

    item_ids: pa.Array
    """Histories, targets and lists number items by their place in here."""
    source: Source
    ranker: CandidateRanker | None = None
    fill: Source | None = None

    def recommend(
        self,
        histories: Sequences,
        at: np.ndarray | int,
        k: int,
        rules: ItemRules,
        *,
        targets: np.ndarray | None = None,
        user_ids: pa.Array | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Lists:
        """Each user's best `k` items, asked for `at` that time, and the rank of the user's target.

        Ties count against a target. Only the ranker reads `user_ids` and `context`; with one, a target that
        the source did not retrieve is a miss.
        """
        query = Query(histories, np.broadcast_to(at, len(histories)), rules, targets)
        found, covered = self.source.candidates(query, self.retrieved(k)), self.source.covers(histories)
        found.items[~covered], found.scores[~covered] = -1, -np.inf
        if found.origins is not None:
            found.origins[~covered] = 0
        if self.ranker:
            user_ids = pa.nulls(len(histories), pa.string()) if user_ids is None else user_ids
            scores = self.ranker.scores(user_ids, histories, self.item_ids, found.items, context)
            found = _reordered(found, scores, k, targets)
        personalized = covered & (found.items[:, :1] >= 0).all(1)
        if self.fill and len(short := np.flatnonzero((found.items[:, -1:] < 0).any(1))):
            others = self.fill.candidates(Query(histories.take(short), query.at[short], rules), k)
            _fill_up(found, short, others)
        return Lists(**vars(found), personalized=personalized)

    def retrieved(self, k: int) -> int:
        """How many candidates a list of `k` is chosen from."""
        return max(k, min(self.ranker.candidates, len(self.item_ids))) if self.ranker else k


def _reordered(found: Ranking, scores: np.ndarray, k: int, targets: np.ndarray | None) -> Ranking:
    if targets is not None:
        is_target = (found.items == targets[:, None]) & (found.items >= 0)
        own = np.where(is_target, scores, -np.inf).max(1, keepdims=True)
        found = replace(found, ranks=np.where(is_target.any(1), (scores >= own).sum(1), np.inf))
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]  # Ties keep the source's order.
    origins = None if found.origins is None else np.take_along_axis(found.origins, order, 1)
    items, scores = (np.take_along_axis(one, order, 1) for one in (found.items, scores))
    return Ranking(found.ranks, items, scores, origins)


def _fill_up(found: Ranking, rows: np.ndarray, others: Ranking) -> None:
    """Appends the other items that these rows lack. After a list's own items, they repeat its last score."""
    items, scores, numbers = found.items[rows], found.scores[rows], np.arange(len(rows))[:, None]
    own = (items >= 0).sum(1)
    new = (others.items >= 0) & ~np.isin(keys_of(numbers, others.items), keys_of(numbers, items))
    places = own[:, None] + new.cumsum(1) - 1
    users, columns = np.nonzero(new & (places < items.shape[1]))
    cells = rows[users], places[users, columns]
    found.items[cells] = others.items[users, columns]
    found.scores[cells] = np.where(own[users], scores[users, own[users] - 1], others.scores[users, columns])
