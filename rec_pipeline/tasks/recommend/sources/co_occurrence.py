"""What comes with or after the user's items, from counts of the items that lie close in users' histories."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query, strongest
from rec_pipeline.tasks.recommend.sources.counted import Arrays, CountedSource, Cut, Past, matrix_arrays
from rec_pipeline.tasks.recommend.sources.neighbours import (
    RECENT_PERIODS,
    TABLES,
    count_neighbours,
    tables_of,
)
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores

_PROPOSED = 30
_OWN_ITEMS = 60
_DIRECTED_SCORES = {
    "followers_of_last": ("followers", 0.0),
    "followers_of_latest": ("followers", 0.6),
    "followers_of_many": ("followers", 0.9),
    "forerunners_of_last": ("forerunners", 0.0),
    "forerunners_of_latest": ("forerunners", 0.6),
}
"""Each one's table, and how an item's weight decays with each later one. The blend learns which to go by."""
_DIRECTED_OWN_ITEMS = 20
_CUTS_AT_ONCE = 5
"""They share one pass over the log, and memory holds all their tables."""


class CoOccurrence(CountedSource):
    """Tables of each item's best neighbours. A user adds at most 1 to the count of a pair."""

    name = "co_occurrence"

    def __init__(self, cut: Cut, arrays: Arrays) -> None:
        super().__init__(cut, arrays)
        self._tables = {name: self._matrix(name) for name in tables_of(cut)}

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        return next(cls.fit_each([past]))

    @classmethod
    def fit_each(cls, pasts: Sequence[Past]) -> Iterator[Arrays]:
        for start in range(0, len(pasts), _CUTS_AT_ONCE):
            for tables in count_neighbours(pasts[start : start + _CUTS_AT_ONCE]):
                yield {
                    key: own for name, one in tables.items() for key, own in matrix_arrays(name, one).items()
                }

    def candidates(self, query: Query, k: int) -> Ranking:
        return query.best(query.once(self._scores)[self.name], k)

    def because(self, query: Query, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """By the table of cosines, or else by one of the others."""
        found, weights = np.full(len(rows), -1), self._weights(query)
        for name in ("co_occurrence_cosine", "co_occurrence_recent", "co_occurrence"):
            if len(open_ := (found < 0).nonzero()[0]):
                found[open_] = strongest(
                    weights[name], rows[open_], items[open_], partial(_cells, self._tables[name])
                )
        return found

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        return {
            name: query.best(scores, _PROPOSED).items for name, scores in query.once(self._scores).items()
        }

    def features(self, query: Query, pairs: Pairs) -> Features:
        return {name: scores.of(pairs.keys) for name, scores in query.once(self._scores).items()}

    def _weights(self, query: Query) -> dict[str, Scores]:
        """Of the user's items, for each table."""
        own, horizon = query.own, self.cut.horizon_days
        weights = (
            own.latest(0.7, _OWN_ITEMS),
            own.recency(16 * horizon, _OWN_ITEMS),
            own.recency(RECENT_PERIODS * horizon, _OWN_ITEMS),
        )
        return dict(zip(TABLES, weights, strict=True))

    def _scores(self, query: Query) -> dict[str, Scores]:
        users, tables = len(query), self._tables
        found = {name: one.times(tables[name], users) for name, one in self._weights(query).items()}
        if self.cut.by_position:
            for name, (table, decay) in _DIRECTED_SCORES.items():
                found[name] = query.own.latest(decay, _DIRECTED_OWN_ITEMS).times(tables[table], users)
            near = found["followers_of_latest"].highest(users, _PROPOSED)
            found["near_followers"] = near.times(tables["co_occurrence_cosine"], users)
        return found


def _cells(table: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return table[rows, columns]
