"""From histories to lists. Validation, evaluation, the nightly files, HTTP and `Recommender` call this."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from rec_pipeline.config.outputs import ListKind
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.holdout import in_holdout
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
    held_out: np.ndarray
    """bool `[users]`: those of the holdout."""


@dataclass(frozen=True)
class Shape:
    kind: ListKind = "for_you"


FOR_YOU = Shape()


@dataclass(frozen=True)
class Policy:
    """A source or a blend, perhaps a ranker over its candidates, and a source that fills up short lists."""

    item_ids: pa.Array
    """Histories, targets and lists number items by their place in here."""
    source: Source
    ranker: CandidateRanker | None = None
    fill: Source | None = None
    holdout: float = 0
    """The share of users who get only the fill."""

    def recommend(
        self,
        histories: Sequences,
        at: np.ndarray | int,
        k: int,
        rules: ItemRules,
        *,
        shape: Shape = FOR_YOU,
        targets: np.ndarray | None = None,
        user_ids: pa.Array | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Lists:
        """Each user's best `k` items, asked for `at` that time, and the rank of the user's target.

        Ties count against a target. The holdout reads `user_ids`, and the ranker those and `context`; with
        a ranker, a target that the source did not retrieve is a miss.
        """
        query = Query(histories, np.broadcast_to(at, len(histories)), rules, targets)
        return self.answer(query, k, shape, user_ids, context)

    def answer(
        self,
        query: Query,
        k: int,
        shape: Shape = FOR_YOU,
        user_ids: pa.Array | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Lists:
        """The same. Further lists for one query cost little, as the sources keep their work on it."""
        user_ids = pa.nulls(len(query), pa.string()) if user_ids is None else user_ids
        held_out = in_holdout(user_ids, self.holdout)
        found = _of_kind(self.source, shape.kind, query, self.retrieved(k))
        covered = self.source.covers(query.histories) & ~held_out
        found.items[~covered], found.scores[~covered] = -1, -np.inf
        if found.origins is not None:
            found.origins[~covered] = 0
        if self.ranker:
            scores = self.ranker.scores(user_ids, query.histories, self.item_ids, found.items, context)
            found = _reordered(found, scores, k, query.targets)
        personalized = covered & (found.items[:, :1] >= 0).all(1)
        short = (found.items[:, -1:] < 0).any(1)
        if shape.kind == "buy_again":
            self._fill(found, query, short & ~held_out, "buy_again")
            self._fill(found, query, held_out, "for_you")
            personalized = ~held_out & (found.items[:, :1] >= 0).all(1)
        else:
            self._fill(found, query, short, shape.kind)
        return Lists(**vars(found), personalized=personalized, held_out=held_out)

    def _fill(self, found: Ranking, query: Query, short: np.ndarray, kind: ListKind) -> None:
        if self.fill and len(rows := np.flatnonzero(short)):
            theirs = Query(query.histories.take(rows), query.at[rows], query.rules)
            _fill_up(found, rows, _of_kind(self.fill, kind, theirs, found.items.shape[1]))

    def retrieved(self, k: int) -> int:
        """How many candidates a list of `k` is chosen from."""
        return max(k, min(self.ranker.candidates, len(self.item_ids))) if self.ranker else k


def _of_kind(source: Source, kind: ListKind, query: Query, k: int) -> Ranking:
    return {"for_you": source.candidates, "buy_again": source.repeats, "new_to_you": source.unseen}[kind](
        query, k
    )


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
