"""From histories to lists. Validation, evaluation, the nightly files, HTTP and `Recommender` call this."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.ranking import Ranking
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Source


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


@dataclass(frozen=True)
class Lists(Ranking):
    source_ranks: np.ndarray
    """The targets' ranks before any re-ranking."""
    personalized: np.ndarray
    """bool `[users]`: false for those who got the fallback's items, or none."""


@dataclass(frozen=True)
class Policy:
    """A source, perhaps a ranker over its candidates, and a fallback for users that it does not cover."""

    item_ids: pa.Array
    """Histories, targets and lists number items by their place in here."""
    source: Source
    ranker: CandidateRanker | None = None
    fallback: Source | None = None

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
        at = np.broadcast_to(at, len(histories))
        found = self.source.candidates(histories, at, self.retrieved(k), rules, targets)
        ranks, items, scores = found.ranks, found.items, found.scores
        if self.ranker:
            user_ids = pa.nulls(len(histories), pa.string()) if user_ids is None else user_ids
            scores = self.ranker.scores(user_ids, histories, self.item_ids, items, context)
            ranks = ranks if targets is None else _ranks_among(items == targets[:, None], scores)
            order = np.argsort(-scores, axis=1, kind="stable")[:, :k]  # Ties keep the source's order.
            items, scores = np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)
        covered = self.source.covers(histories)
        if self.fallback and len(others := np.flatnonzero(~covered)):
            filled = self.fallback.candidates(histories.take(others), at[others], k, rules)
            items[others], scores[others] = filled.items, filled.scores
        return Lists(ranks, items, scores, found.ranks, covered)

    def retrieved(self, k: int) -> int:
        """How many candidates a list of `k` is chosen from."""
        return max(k, min(self.ranker.candidates, len(self.item_ids))) if self.ranker else k


def _ranks_among(is_target: np.ndarray, scores: np.ndarray) -> np.ndarray:
    own = np.where(is_target, scores, -np.inf).max(1, keepdims=True)
    return np.where(is_target.any(1), (scores >= own).sum(1), np.inf)
