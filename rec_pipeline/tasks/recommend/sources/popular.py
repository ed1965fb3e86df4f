"""The same items for everyone, in the order of given counts."""

import numpy as np

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.baselines import Popularity
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query, Source
from rec_pipeline.tasks.recommend.sources.pairs import keys_of


class PopularSource(Source):
    name = "trending"

    def __init__(self, counts: np.ndarray, ties: np.ndarray | None = None) -> None:
        """Items of equal `counts` come in the order of `ties`, and then in their own."""
        self.counts = counts
        self._order = np.lexsort((-counts,) if ties is None else (-ties, -counts))
        self._grouped: tuple[np.ndarray, np.ndarray] | None = None

    def covers(self, histories: Sequences) -> np.ndarray:
        return np.ones(len(histories), bool)

    def candidates(self, query: Query, k: int) -> Ranking:
        found = Ranking.empty(len(query), k)
        found.items[:] = self.items(query, k)
        found.scores[:] = np.where(found.items >= 0, self.counts[found.items], -np.inf)
        if query.targets is not None:
            histories, offered = query.histories, query.rules.offered
            seen = histories.where((histories.items >= 0) & query.rules.filter_seen).distinct()
            found.ranks[:] = Popularity(self.counts * (offered is None or offered)).ranks(query.targets, seen)
        return found

    def items(self, query: Query, k: int) -> np.ndarray:
        """Those of `candidates`."""
        lists = np.full((len(query), k), -1)
        if query.rules.filter_seen and k:
            self._list_unseen(query, self._first(query.rules, k + query.own.distinct.max(initial=0)), lists)
        else:
            order = self._first(query.rules, k)
            lists[:, : len(order)] = order
        return lists

    def leaders(self, categories: np.ndarray, most: int, rules: ItemRules) -> np.ndarray:
        """Marks the `most` first items of each category within the rules, and those of none."""
        if not self._grouped or self._grouped[0] is not categories:
            self._grouped = categories, self._order[np.argsort(categories[self._order], kind="stable")]
        items = (
            self._grouped[1] if rules.offered is None else self._grouped[1][rules.offered[self._grouped[1]]]
        )
        own, marks = categories[items], categories < 0
        marks[items[:most]] = marks[items[most:][own[most:] != own[:-most]]] = True
        return marks

    def _first(self, rules: ItemRules, count: int) -> np.ndarray:
        """It looks no further down than the rules make it."""
        if rules.offered is None:
            return self._order[:count]
        depth = 8 * count
        while len(found := (head := self._order[:depth])[rules.offered[head]]) < count and depth < len(
            self._order
        ):
            depth *= 8
        return found[:count]

    @staticmethod
    def _list_unseen(query: Query, order: np.ndarray, lists: np.ndarray) -> None:
        """Looks at one more item for each that the user has had."""
        k, seen = lists.shape[1], query.own.pairs
        depths = np.minimum(k + query.own.distinct, len(order))
        rows = np.arange(len(query)).repeat(depths)
        items = order[np.arange(len(rows)) - (depths.cumsum() - depths)[rows]]
        unseen = seen.find(keys_of(rows, items)) < 0
        rows, items = rows[unseen], items[unseen]
        places = np.arange(len(rows)) - rows.searchsorted(np.arange(len(query)))[rows]
        lists[rows[places < k], places[places < k]] = items[places < k]
