"""EASE (Steck 2019): a linear model that predicts each item from the others, on the most active items."""

from functools import lru_cache

import numpy as np
from scipy.linalg import inv
from scipy.sparse import csr_array

from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query, strongest
from rec_pipeline.tasks.recommend.sources.counted import Arrays, CountedSource, Cut, Past
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, keys_of

_ITEMS = 2500
_RIDGE = 250
_HALF_LIFE = 8
"""In periods: of an item's activity, and of the items in a history."""
_PROPOSED = 40
_OWN_ITEMS = 300
_USERS_AT_ONCE = 50_000


class Ease(CountedSource):
    name = "ease"

    def __init__(self, cut: Cut, arrays: Arrays) -> None:
        super().__init__(cut, arrays)
        self._items, self._weights = arrays["items"], arrays["weights"].astype(np.float32)
        self._columns = np.full(cut.items, -1)
        self._columns[self._items] = np.arange(len(self._items))
        self._scores = lru_cache(1)(self._score)

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        activity = past.decayed("last", _HALF_LIFE * past.cut.horizon_days)
        past.database.execute(f"""
            CREATE OR REPLACE TABLE active AS
            SELECT item, row_number() OVER (ORDER BY item) - 1 AS place
            FROM (SELECT item FROM had GROUP BY item ORDER BY sum({activity}) DESC, item LIMIT {_ITEMS})
        """)
        items = past.database.sql("SELECT item FROM active ORDER BY item").fetchnumpy()["item"]
        gram = np.eye(len(items), dtype=np.float32) * _RIDGE
        users = past.database.sql(
            "SELECT list(place) FROM had JOIN active USING (item) WHERE user >= 0 GROUP BY user"
        )
        for batch in users.to_arrow_reader(_USERS_AT_ONCE):
            places, offsets = batch[0].values.to_numpy(), batch[0].offsets.to_numpy()
            had = csr_array((np.ones(len(places), np.float32), places, offsets), (len(batch), len(items)))
            gram += (had.T @ had).toarray()
        inverse = inv(gram, overwrite_a=True, assume_a="pos")
        weights = inverse / -np.diag(inverse)
        np.fill_diagonal(weights, 0)
        return {"items": np.asarray(items), "weights": weights.astype(np.float16, order="C")}

    def candidates(self, query: Query, k: int) -> Ranking:
        offered = query.rules.offered
        scores = self._scores(query) * (offered is None or offered[self._items])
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
        scores[columns >= 0] = self._scores(query)[pairs.rows[columns >= 0], columns[columns >= 0]]
        return {self.name: scores}

    def _own(self, query: Query) -> Scores:
        """The weights of the users' active items."""
        weights = query.own.recency(_HALF_LIFE * self.cut.horizon_days, _OWN_ITEMS)
        return weights.where(self._columns[weights.pairs.items] >= 0)

    def _score(self, query: Query) -> np.ndarray:
        """`[users, active items]`."""
        weights = self._own(query)
        columns = self._columns[weights.pairs.items]
        if len(query) == 1:  # SciPy's checks would take longer than the sums, which run in the same order.
            return (self._weights[columns] * weights.values[:, None]).sum(0, keepdims=True)
        pairs = Pairs(keys_of(weights.pairs.rows, columns))
        return Scores(pairs, weights.values).as_matrix(len(query), len(self._items)) @ self._weights
