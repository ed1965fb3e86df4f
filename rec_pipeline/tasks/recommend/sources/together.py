"""What is bought or seen together with an item: in baskets or sessions, else by the same users."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, vstack

from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Query
from rec_pipeline.tasks.recommend.sources.counted import (
    THREADS,
    Arrays,
    CountedSource,
    Cut,
    Past,
    matrix_arrays,
)
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, begins, keys_of, stable_order

_PAUSE = DAY // 48
"""A longer one ends a session."""
_HALF_LIFE = 16
"""In periods."""
_NEIGHBOURS = 50
_FEWEST_NEIGHBOURS = 10
"""An item with fewer in baskets also gets what the same users had."""
_EVENTS = 5_000_000
"""About so many of the latest are counted. This and the next two bound the work, whatever the log."""
_GROUP_ITEMS = 300
_PAIRS_AN_ITEM = 4000
_PAIRS_AT_ONCE = 2**20


def baskets_of(users: np.ndarray, orders: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Numbers the baskets of events that are sorted by these three. Without an order, 0, a session is one.

    >>> baskets_of(*np.array([[1, 1, 1, 1, 1, 2], [0, 0, 0, 7, 7, 7], [0, 9, DAY, 0, DAY, 0]]))
    array([0, 0, 1, 2, 2, 3])
    """
    begins = (np.diff(users) != 0) | (np.diff(orders) != 0) | ((orders[1:] == 0) & (np.diff(times) > _PAUSE))
    return np.append(0, begins.cumsum())[: len(users)]


class Together(CountedSource):
    """It answers histories of one item. A score above 1 comes from baskets, and the best is 2."""

    name = "together"

    def __init__(self, cut: Cut, arrays: Arrays) -> None:
        super().__init__(cut, arrays)
        self._table = self._matrix(self.name)

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        users, orders, times, items = _latest_events(past)
        ages, size = (past.cut.time - times) / (past.cut.horizon_days * DAY), past.cut.items
        owners = np.append(0, (np.diff(users) != 0).cumsum())[: len(users)]
        table = _neighbours(baskets_of(users, orders, times), owners, items, ages, np.ones(size, bool))
        table.data += 1
        if (lonely := np.diff(table.indptr) < _FEWEST_NEIGHBOURS)[items].any():
            table = table.maximum(_neighbours(owners, owners, items, ages, lonely))
        return matrix_arrays(cls.name, table)

    @classmethod
    def fit_each(cls, pasts: Sequence[Past]) -> Iterator[Arrays]:
        """One at a time, since in a large log each takes over 2 GB."""
        return map(cls.fit, pasts)

    def covers(self, histories: Sequences) -> np.ndarray:
        return histories.items >= 0

    def candidates(self, query: Query, k: int) -> Ranking:
        own = Scores(query.own.pairs, np.ones(len(query.own.pairs), np.float32))
        return query.best(own.times(self._table, len(query)), k)

    def because(self, query: Query, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return query.histories.items[rows]


def _latest_events(past: Past) -> np.ndarray:
    """The users, orders, times and items of about `_EVENTS` targets, sorted by these four."""
    slots: Counter[int] = Counter()
    for events in past.targets():
        own, counts = np.unique(events["last"] // _PAUSE, return_counts=True)
        slots.update(dict(zip(own.tolist(), counts.tolist(), strict=True)))
    latest = sorted(slots, reverse=True) or [0]
    first = latest[np.cumsum([slots[slot] for slot in latest[:-1]]).searchsorted(_EVENTS)]
    parts = []
    for events in past.targets(first * _PAUSE):
        orders = events["orders"] if "orders" in events.names else np.zeros_like(events["last"])
        part = np.stack([events["user"], orders, events["last"], events["item"]])
        parts.append(part[:, np.lexsort(part[::-1])])
    whole = np.concatenate(parts, 1)
    return whole.take(stable_order(whole[0]), 1)


def _neighbours(
    groups: np.ndarray, owners: np.ndarray, items: np.ndarray, ages: np.ndarray, wanted: np.ndarray
) -> csr_array:
    """The `wanted` items' best others, by the groups of events that they share. Each row's best is 1.

    A group weighs less with its age and its size, and a user adds at most 1 to a pair. A neighbour that is
    had more often now than it usually was gains, and one that has gone loses.
    """
    size, count = len(wanted), int(groups.max(initial=-1)) + 1
    pairs, places = _distinct(keys_of(groups, items))
    recency = np.zeros(len(pairs), np.float32)
    np.maximum.at(recency, places, np.exp2(-ages / _HALF_LIFE).astype(np.float32).clip(1e-6))
    members = Scores(pairs, recency).highest(count, _GROUP_ITEMS)
    sizes = np.bincount(members.pairs.rows, minlength=count)
    members = members.where(sizes[members.pairs.rows] > 1)
    rows, listed, owner_of = members.pairs.rows, members.pairs.items, np.zeros(count, np.int64)
    owner_of[groups] = owners
    repeats = _distinct(keys_of(owner_of[rows], listed))[1]
    weights = members.values / np.bincount(repeats)[repeats]
    now, usual = (
        (share := np.bincount(listed, own, size)) / max(share.sum(), 1e-30) + 0.2 / size
        for own in (weights * members.values ** (_HALF_LIFE - 1), weights)
    )
    others = Scores(members.pairs, np.sqrt(now / usual).astype(np.float32)[listed]).as_matrix(count, size)
    anchors = Scores(members.pairs, (weights / np.sqrt(sizes[rows] - 1)).astype(np.float32))
    anchors = Scores.of_matrix(anchors.where(wanted[listed]).as_matrix(count, size).T.tocsr())
    anchors = _within_budget(anchors, sizes, size)
    work = np.bincount(anchors.pairs.rows, sizes[anchors.pairs.items], size).cumsum()
    shared, bounds = anchors.as_matrix(size, count), [*begins(work // _PAIRS_AT_ONCE).nonzero()[0], size]
    parts = prefetched(lambda rows: _best(shared[slice(*rows)] @ others, rows[0]), pairwise(bounds), THREADS)
    return vstack(list(parts), "csr")


def _distinct(keys: np.ndarray) -> tuple[Pairs, np.ndarray]:
    distinct, places = np.unique(keys, return_inverse=True)
    return Pairs(distinct), places


def _within_budget(anchors: Scores, sizes: np.ndarray, items: int) -> Scores:
    """Each item's weightiest groups, until they hold `_PAIRS_AN_ITEM` items."""
    order, keep = anchors.order(items), np.zeros(len(anchors.pairs), bool)
    before = np.append(0, sizes[anchors.pairs.items[order]].cumsum())
    keep[order] = before[:-1] - before[anchors.pairs.offsets(items)[anchors.pairs.rows]] < _PAIRS_AN_ITEM
    return anchors.where(keep)


def _best(counts: csr_array, first: int) -> csr_array:
    """Of the rows of the items from `first` on, without the items themselves."""
    rows, size = counts.shape
    scores = Scores.of_matrix(counts)
    scores = scores.where(scores.pairs.rows + first != scores.pairs.items).highest(rows, _NEIGHBOURS)
    most = np.zeros(rows, np.float32)
    np.maximum.at(most, scores.pairs.rows, scores.values)
    return Scores(scores.pairs, scores.values / most[scores.pairs.rows]).as_matrix(rows, size)
