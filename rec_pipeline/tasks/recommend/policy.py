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
from rec_pipeline.tasks.recommend.shape import Shape, arrange
from rec_pipeline.tasks.recommend.sources.base import REASONS, ItemRules, Query, Reasons, Source
from rec_pipeline.tasks.recommend.sources.pairs import keys_of
from rec_pipeline.tasks.recommend.sources.popular import PopularSource

FOR_YOU = Shape()
_LEAST_POOL = 200
"""A list with a cap or a quota is taken from at least so many of the source's items."""
_SPARE = 4
"""The fill offers so many times the cap of each category, as the user may have had some."""
_OWN, _FILLED, _RESERVED, _UNKNOWN = range(4)
"""The parts of a list."""
_REASON_OF_PART = np.array([REASONS.index(name) for name in ("blend", "trending", "new_item", "unknown")])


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
    """bool `[users]`: false for those who got only the trending items, or none."""
    held_out: np.ndarray
    """bool `[users]`: those of the holdout."""
    reasons: Reasons | None = None
    """With arrays of `[users, k]`."""


@dataclass(frozen=True)
class _Audience:
    user_ids: pa.Array
    context: Mapping[str, object] | None
    held_out: np.ndarray


@dataclass(frozen=True)
class Policy:
    """A source or a blend, perhaps a ranker over its candidates, and a source that fills up short lists."""

    item_ids: pa.Array
    """Histories, targets and lists number items by their place in here."""
    source: Source
    ranker: CandidateRanker | None = None
    fill: PopularSource | None = None
    holdout: float = 0
    """The share of users who get only the fill."""

    def recommend(
        self,
        histories: Sequences,
        at: np.ndarray | int,
        k: int,
        rules: ItemRules,
        *,
        targets: np.ndarray | None = None,
        user_ids: pa.Array | None = None,
    ) -> Lists:
        """Each user's best `k` items, asked for `at` that time, and the rank of the user's target.

        Ties count against a target. With a ranker, a target that the source did not retrieve is a miss.
        """
        query = Query(histories, np.broadcast_to(at, len(histories)), rules, targets)
        return self.answer(query, k, user_ids=user_ids)

    def answer(
        self,
        query: Query,
        k: int,
        shape: Shape = FOR_YOU,
        user_ids: pa.Array | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Lists:
        """The same, in any shape. Further lists for one query cost little, as a blend keeps its scores.

        The holdout reads `user_ids`, and the ranker those and `context`.
        """
        audience = self._audience(query, user_ids, context)
        if shape.cap or shape.quota:
            found, parts = self._arranged(query, k, shape, audience)
        else:
            found = self._personal(query, k, k, shape.kind, audience)
            parts = self._fill_up(found, query, shape.kind, audience)
        return self._finished(found, parts, query, shape, audience)

    def order(
        self,
        query: Query,
        items: np.ndarray,
        unknown: int = 0,
        user_ids: pa.Array | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Lists:
        """Those of these distinct items that are on offer, had or not, in each user's order.

        So many `unknown` ones follow, with the numbers after those of `item_ids`.
        """
        audience, given = self._audience(query, user_ids, context), np.zeros(len(self.item_ids), bool)
        given[items] = True
        given &= query.rules.offered is None or query.rules.offered
        query, k = replace(query, given=given), max(int(given.sum()) + unknown, 1)
        found = self._reranked(self.source.order(query, k), query, k, audience)
        parts = self._fill_up(found, query.among_given(), "for_you", audience)
        if unknown:
            found.items[:, -unknown:], parts[:, -unknown:] = len(given) + np.arange(unknown), _UNKNOWN
            found.scores[:, -unknown:] = found.scores[:, [-unknown - 1]] if k > unknown else 0
        return self._finished(found, parts, query, Shape(explained=True), audience)

    def retrieved(self, k: int) -> int:
        """How many candidates a list of `k` is chosen from."""
        return max(k, min(self.ranker.candidates, len(self.item_ids))) if self.ranker else k

    def _audience(
        self, query: Query, user_ids: pa.Array | None, context: Mapping[str, object] | None
    ) -> _Audience:
        user_ids = pa.nulls(len(query), pa.string()) if user_ids is None else user_ids
        return _Audience(user_ids, context, in_holdout(user_ids, self.holdout))

    def _personal(self, query: Query, k: int, depth: int, kind: ListKind, audience: _Audience) -> Ranking:
        """Up to `depth` items of the source, for a list of `k`."""
        found = _of_kind(self.source, kind, query, self.retrieved(k) if self.ranker else depth)
        return self._reranked(found, query, depth, audience)

    def _reranked(self, found: Ranking, query: Query, k: int, audience: _Audience) -> Ranking:
        """Without the lists of users whom the source does not serve, and in the ranker's order."""
        others = ~self.source.covers(query.histories) | audience.held_out
        found.items[others], found.scores[others] = -1, -np.inf
        if found.origins is not None:
            found.origins[others] = 0
        if not self.ranker:
            return found
        scores = self.ranker.scores(
            audience.user_ids, query.histories, self.item_ids, found.items, audience.context
        )
        return _reordered(found, scores, k, query.targets)

    def _filler(self, query: Query, k: int, kind: ListKind, held_out: np.ndarray) -> Ranking:
        """For `buy_again` only the user's own items. In the holdout, whoever has any gets the usual fill."""
        if not self.fill:
            return Ranking.empty(len(query), k)
        found = _of_kind(self.fill, kind, query, k)
        if kind == "buy_again" and (held_out := held_out & (found.items[:, :1] >= 0).any(1)).any():
            usual = self.fill.candidates(query, k)
            found.items[held_out], found.scores[held_out] = usual.items[held_out], usual.scores[held_out]
        return found

    def _fill_up(self, found: Ranking, query: Query, kind: ListKind, audience: _Audience) -> np.ndarray:
        """Completes short lists in place, and gives the part that each cell belongs to."""
        empty = found.items < 0
        if len(rows := np.flatnonzero(empty[:, -1:].any(1))):
            theirs = (
                query
                if len(rows) == len(query)
                else Query(query.histories.take(rows), query.at[rows], query.rules)
            )
            _append(found, rows, self._filler(theirs, empty.shape[1], kind, audience.held_out[rows]))
        return np.where(empty, _FILLED, _OWN)

    def _arranged(
        self, query: Query, k: int, shape: Shape, audience: _Audience
    ) -> tuple[Ranking, np.ndarray]:
        """Lists with a cap or a quota, from a pool of the source's items, the fill's, and new ones."""
        kind, cap, quota = shape.kind, shape.cap, None if shape.kind == "buy_again" else shape.quota
        depth = min(max(_SPARE * k, _LEAST_POOL), len(self.item_ids))
        varied = query
        if cap and self.fill and kind != "buy_again":
            varied = query.within(self.fill.leaders(cap.categories, _SPARE * cap.most, query.rules))
        pools = [
            self._personal(query, k, depth, kind, audience),
            self._filler(varied, depth, kind, audience.held_out),
        ]
        is_served = (self.source.covers(query.histories) & ~audience.held_out)[:, None]
        if quota:
            of_new = query.within(quota.items)
            pools += [
                self._personal(of_new, k, depth, kind, audience),
                self._filler(of_new, depth, kind, audience.held_out),
            ]
            pools[-1].items[~is_served[:, 0]] = -1
        items, scores = (np.hstack([getattr(one, name) for one in pools]) for name in ("items", "scores"))
        parts = np.minimum(np.arange(len(pools)), _RESERVED).repeat([one.items.shape[1] for one in pools])
        is_new = (quota.items[items] if quota else np.zeros(items.shape, bool)) & is_served
        columns = arrange(items, k, cap, is_new, quota.share if quota else 0)
        users, parts = np.arange(len(query))[:, None], parts[columns]
        items = np.where(columns >= 0, items[users, columns], -1)
        scores = _falling(scores[users, columns], (parts == _OWN) & (items >= 0), items >= 0)
        return Ranking(pools[0].ranks, items, scores), parts

    def _finished(
        self, found: Ranking, parts: np.ndarray, query: Query, shape: Shape, audience: _Audience
    ) -> Lists:
        listed = found.items >= 0
        repeats = listed & ~audience.held_out[:, None] & (shape.kind == "buy_again")
        own, reasons = listed & (parts == _OWN) & ~repeats, None
        if shape.explained:
            reasons = Reasons.of(_REASON_OF_PART[parts])
            reasons.sources[repeats], reasons.items[repeats] = (
                REASONS.index("buy_again"),
                found.items[repeats],
            )
            if own.any():
                theirs = self.source.reasons(query, own.nonzero()[0], found.items[own])
                reasons.sources[own], reasons.items[own] = theirs.sources, theirs.items
        personalized = (own | repeats).any(1)
        return Lists(**vars(found), personalized=personalized, held_out=audience.held_out, reasons=reasons)


def _of_kind(source: Source, kind: ListKind, query: Query, k: int) -> Ranking:
    lists = {"for_you": source.candidates, "buy_again": source.repeats, "new_to_you": source.unseen}
    return lists[kind](query, k)


def _reordered(found: Ranking, scores: np.ndarray, k: int, targets: np.ndarray | None) -> Ranking:
    if targets is not None:
        is_target = (found.items == targets[:, None]) & (found.items >= 0)
        own = np.where(is_target, scores, -np.inf).max(1, keepdims=True)
        found = replace(found, ranks=np.where(is_target.any(1), (scores >= own).sum(1), np.inf))
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]  # Ties keep the source's order.
    origins = None if found.origins is None else np.take_along_axis(found.origins, order, 1)
    items, scores = (np.take_along_axis(one, order, 1) for one in (found.items, scores))
    return Ranking(found.ranks, items, scores, origins)


def _append(found: Ranking, rows: np.ndarray, others: Ranking) -> None:
    """Appends the other items that these rows lack. After a list's own items, they repeat its last score."""
    items, scores, numbers = found.items[rows], found.scores[rows], np.arange(len(rows))[:, None]
    own = (items >= 0).sum(1)
    new = (others.items >= 0) & ~np.isin(keys_of(numbers, others.items), keys_of(numbers, items))
    places = own[:, None] + new.cumsum(1) - 1
    users, columns = np.nonzero(new & (places < items.shape[1]))
    cells = rows[users], places[users, columns]
    found.items[cells] = others.items[users, columns]
    found.scores[cells] = np.where(own[users], scores[users, own[users] - 1], others.scores[users, columns])


def _falling(scores: np.ndarray, own: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Where a list has items of the source, the others repeat the score before them. None rises."""
    first = np.take_along_axis(scores, own.argmax(1)[:, None], 1)
    scores = np.minimum.accumulate(np.where(own | ~own.any(1, keepdims=True), scores, first), 1)
    return np.where(listed, scores, -np.inf)
