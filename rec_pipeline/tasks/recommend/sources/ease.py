"""EASE (Steck 2019): a linear model that predicts each item from the others, on the most active items."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import blas, inv

from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query, strongest
from rec_pipeline.tasks.recommend.sources.counted import Arrays, CountedSource, Cut, Past
from rec_pipeline.tasks.recommend.sources.pair_log import Had
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, begins, keys_of, stable_order

_ITEMS = 2500
_RIDGE = 250
_HALF_LIFE = 8
"""In periods: of an item's activity, and of the items in a history."""
_DENSE_FROM = 100
"""The pairs of a user with more of those items are counted faster by a product of matrices."""
_PROPOSED = 40
_OWN_ITEMS = 300


class Ease(CountedSource):
    name = "ease"

    def __init__(self, cut: Cut, arrays: Arrays) -> None:
        super().__init__(cut, arrays)
        self._items, self._weights = arrays["items"], arrays["weights"].astype(np.float32)
        self._columns = np.full(cut.items, -1)
        self._columns[self._items] = np.arange(len(self._items))

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        half_life, known = _HALF_LIFE * past.cut.horizon_days, len(past.dataset_numbers)
        [activity] = past.totals(lambda had: {"activity": past.decayed(had["last"], half_life)}).values()
        items = np.sort(np.argsort(-activity[:known], kind="stable")[:_ITEMS]).astype(np.int32)
        places = np.full(known, -1, np.int32)
        places[items] = np.arange(len(items))

        def active(had: Had) -> Pairs:
            rows = np.flatnonzero((places[had["item"]] >= 0) & (had["user"] >= 0))
            return Pairs(np.sort(keys_of(had["user"][rows], places[had["item"][rows]])))

        gram = _shared_users(map(active, past.had()), len(items))
        gram[np.diag_indices(len(items))] += _RIDGE
        # LAPACK reads only one triangle, and takes the transpose without a copy.
        weights = inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos", lower=True).T
        weights /= -np.diag(weights)
        np.fill_diagonal(weights, 0)
        return {"items": items, "weights": weights.astype(np.float16, order="C")}

    def candidates(self, query: Query, k: int) -> Ranking:
        offered = query.rules.offered
        scores = query.once(self._scores) * (offered is None or offered[self._items])
        if query.rules.filter_seen:
            columns = self._columns[query.own.pairs.items]
            scores[query.own.pairs.rows[columns >= 0], columns[columns >= 0]] = 0
        place = max(len(self._items) - k, 0)
        least = np.partition(scores, place, axis=1)[:, place : place + 1] if k and scores.size else np.inf
        rows, columns = np.divmod(
            ((scores >= least) & (scores > 0)).ravel().nonzero()[0], max(len(self._items), 1)
        )
        return Scores(Pairs(keys_of(rows, self._items[columns])), scores[rows, columns]).best(len(query), k)

    def because(self, query: Query, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        columns = self._columns
        return strongest(
            self._own(query), rows, items, lambda own, listed: self._weights[columns[own], columns[listed]]
        )

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        return {self.name: self.candidates(query, _PROPOSED).items}

    def features(self, query: Query, pairs: Pairs) -> Features:
        columns, scores = self._columns[pairs.items], np.full(len(pairs), np.nan, np.float32)
        scores[columns >= 0] = query.once(self._scores)[pairs.rows[columns >= 0], columns[columns >= 0]]
        return {self.name: scores}

    def _own(self, query: Query) -> Scores:
        """The weights of the users' active items."""
        weights = query.own.recency(_HALF_LIFE * self.cut.horizon_days, _OWN_ITEMS)
        return weights.where(self._columns[weights.pairs.items] >= 0)

    def _scores(self, query: Query) -> np.ndarray:
        """`[users, active items]`."""
        weights = self._own(query)
        columns = self._columns[weights.pairs.items]
        if len(query) == 1:  # SciPy's checks would take longer than the sums, which run in the same order.
            return (self._weights[columns] * weights.values[:, None]).sum(0, keepdims=True)
        pairs = Pairs(keys_of(weights.pairs.rows, columns))
        return Scores(pairs, weights.values).as_matrix(len(query), len(self._items)) @ self._weights


def _shared_users(parts: Iterable[Pairs], items: int) -> np.ndarray:
    """float32 `[items, items]`: in the upper triangle, the users who had both."""
    counts, products = np.zeros((items, items), np.int32), np.zeros((items, items), np.float32)
    for had in parts:
        sizes = np.diff(np.flatnonzero(begins(had.rows)), append=len(had))
        dense, is_dense = sizes[sizes > _DENSE_FROM], (sizes > _DENSE_FROM).repeat(sizes)
        _count_in_rounds(had.items[~is_dense], sizes[sizes <= _DENSE_FROM], counts)
        if len(dense):
            users = np.zeros((len(dense), items), np.float32)
            users[np.arange(len(dense)).repeat(dense), had.items[is_dense]] = 1
            blas.ssyrk(1, users.T, beta=1, c=products.T, lower=True, overwrite_c=True)
    return np.add(products, counts, out=products)


def _count_in_rounds(items: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> None:
    """Each user has so many of the `items`. Round `n` pairs those that are `n` places apart."""
    later = sizes.cumsum().repeat(sizes) - np.arange(len(items))
    places, cells = stable_order(-later), counts.ravel()
    rows = items[places] * len(counts)
    for step, left in enumerate(len(items) - np.bincount(later).cumsum()[:-1]):
        np.add.at(cells, rows[:left] + items[step:].take(places[:left]), np.int32(1))
