"""The same items for everyone, by a count of their events."""

from functools import lru_cache

import numpy as np

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.baselines import Popularity, distinct
from rec_pipeline.evaluation.ranking import Ranking
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Source


class PopularSource(Source):
    def __init__(self, counts: np.ndarray) -> None:
        self._counts = counts
        self._under = lru_cache(1)(self._apply)

    def covers(self, histories: Sequences) -> np.ndarray:
        return np.ones(len(histories), bool)

    def candidates(
        self,
        histories: Sequences,
        at: np.ndarray,
        k: int,
        rules: ItemRules,
        targets: np.ndarray | None = None,
    ) -> Ranking:
        (order, popularity), found = self._under(rules), Ranking.empty(len(histories), k)
        seen = distinct(histories.where((histories.items >= 0) & rules.filter_seen))
        for user in range(len(histories) if k else 0):
            barred = seen.slice(user, user + 1).items
            items = np.setdiff1d(order[: k + len(barred)], barred, assume_unique=True)[:k]
            found.items[user, : len(items)], found.scores[user, : len(items)] = items, self._counts[items]
        if targets is not None:
            found.ranks[:] = popularity.ranks(targets, seen)
        return found

    def _apply(self, rules: ItemRules) -> tuple[np.ndarray, Popularity]:
        """The offered items, most popular first, and their ranks."""
        offered = np.ones(len(self._counts), bool) if rules.offered is None else rules.offered
        order = np.argsort(-self._counts, kind="stable")
        return order[offered[order]], Popularity(self._counts * offered)
