"""What comes with or after the user's items, from counts of the items that lie close in users' histories."""

from functools import lru_cache, partial

import numpy as np
from scipy.sparse import csr_array

from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query, strongest
from rec_pipeline.tasks.recommend.sources.counted import UNIT, Arrays, CountedSource, Cut, Past, matrix_arrays
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores

_REACH = 8
"""An item is paired with this many before it, so the work grows with a history's length, not its square."""
_NEIGHBOURS = 40
_PROPOSED = 30
_OWN_ITEMS = 60
_RECENT_PERIODS = 4
_BACKWARD = 0.4
"""The weight of "a came after b" as evidence that b follows a."""
_SCORES = {
    "co_occurrence": f"ln(1 + follows / {UNIT})",
    "co_occurrence_cosine": f"together / {UNIT} / sqrt((ours.users + 3) * (theirs.users + 3))",
    "co_occurrence_recent": f"recent / {UNIT} / sqrt((ours.recent_users + 1) * (theirs.recent_users + 1))",
}


class CoOccurrence(CountedSource):
    """Three tables of each item's best neighbours. A user adds at most 1 to the count of a pair."""

    name = "co_occurrence"

    def __init__(self, cut: Cut, arrays: Arrays) -> None:
        super().__init__(cut, arrays)
        self._tables = {name: self._matrix(name) for name in _SCORES}
        self._scores = lru_cache(1)(self._score)

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        _count_pairs(past)
        # A score and its item share one integer, so that equal scores give the same neighbours every time.
        keys = (
            f"max(({score} * {2**26})::BIGINT * {2**32} + ({2**32 - 1} - b), {_NEIGHBOURS}) AS {name}"
            for name, score in _SCORES.items()
        )
        table = past.database.sql(f"""
            SELECT a, {", ".join(keys)}
            FROM pairs JOIN margins ours ON ours.item = a JOIN margins theirs ON theirs.item = b
            GROUP BY a
        """).to_arrow_table()
        found: dict[str, np.ndarray] = {}
        for name in _SCORES:
            lists = table[name].combine_chunks()
            packed = lists.flatten().to_numpy()
            rows = table["a"].to_numpy().repeat(lists.value_lengths().to_numpy())
            neighbours = (2**32 - 1 - (packed & 0xFFFFFFFF)).astype(np.int32)
            scores = ((packed >> 32) / 2**26).astype(np.float32)
            found |= matrix_arrays(name, csr_array((scores, (rows, neighbours)), (past.cut.items,) * 2))
        return found

    def candidates(self, query: Query, k: int) -> Ranking:
        return query.best(self._scores(query)[self.name], k)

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
        return {name: query.best(scores, _PROPOSED).items for name, scores in self._scores(query).items()}

    def features(self, query: Query, pairs: Pairs) -> Features:
        return {name: scores.of(pairs.keys) for name, scores in self._scores(query).items()}

    def _weights(self, query: Query) -> dict[str, Scores]:
        """Of the user's items, for each table."""
        own, horizon = query.own, self.cut.horizon_days
        by_basket = Scores(own.pairs, (0.7**own.later_baskets).astype(np.float32))
        weights = (
            by_basket.shares(len(query), _OWN_ITEMS),
            own.recency(16 * horizon, _OWN_ITEMS),
            own.recency(_RECENT_PERIODS * horizon, _OWN_ITEMS),
        )
        return dict(zip(_SCORES, weights, strict=True))

    def _score(self, query: Query) -> dict[str, Scores]:
        return {name: one.times(self._tables[name], len(query)) for name, one in self._weights(query).items()}


def _cells(table: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return table[rows, columns]


def _count_pairs(past: Past) -> None:
    """Makes the view `pairs` of the items `a` and `b`, and the table `margins` of single items.

    A pair weighs 1 within a basket, and less with each basket that lies between its items.
    """
    half_life = _RECENT_PERIODS * past.cut.horizon_days
    past.database.execute(f"""
        CREATE OR REPLACE TABLE margins AS
        SELECT item, count(*) AS users, sum({past.decayed("first", half_life)}) / {UNIT} AS recent_users
        FROM had GROUP BY item;

        CREATE OR REPLACE TABLE placed AS
        SELECT item, first_order, {past.decayed("first", half_life)} AS recency,
            user::BIGINT * {2**32} + row_number() OVER (PARTITION BY user ORDER BY first, tie, item) AS place,
            dense_rank() OVER (PARTITION BY user ORDER BY first) AS basket
        FROM had;

        CREATE OR REPLACE TABLE counted AS
        SELECT least(a, b) AS low, greatest(a, b) AS high,
            sum(({UNIT} * weight)::BIGINT)::BIGINT AS together,
            sum((recency * weight)::BIGINT)::BIGINT AS recent,
            sum(({UNIT} * weight * if(a < b OR distance = 0, 1, {_BACKWARD}))::BIGINT)::BIGINT AS rising,
            sum(({UNIT} * weight * if(a > b OR distance = 0, 1, {_BACKWARD}))::BIGINT)::BIGINT AS falling
        FROM (
            SELECT earlier.item AS a, later.item AS b, later.recency,
                if(later.first_order = earlier.first_order, 0, later.basket - earlier.basket) AS distance,
                1 / sqrt(greatest(distance, 1)) AS weight
            FROM (SELECT *, place - unnest(range(1, {_REACH + 1})) AS partner FROM placed) later
            JOIN placed earlier ON earlier.place = later.partner
        )
        GROUP BY ALL;

        CREATE OR REPLACE VIEW pairs AS
        SELECT low AS a, high AS b, together, recent, rising AS follows FROM counted
        UNION ALL SELECT high, low, together, recent, falling FROM counted
    """)
