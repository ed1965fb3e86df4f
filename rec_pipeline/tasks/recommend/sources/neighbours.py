"""Counting the items that lie close in users' histories, for several cuts in one pass."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from tempfile import TemporaryFile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array

from rec_pipeline.data.hashing import mix
from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.tasks.recommend.sources.counted import THREADS, UNIT, Cut, Past
from rec_pipeline.tasks.recommend.sources.pair_log import NEVER, Had
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, begins, keys_of, stable_order

TABLES = ("co_occurrence", "co_occurrence_cosine", "co_occurrence_recent")
DIRECTED = ("followers", "forerunners")
"""Further tables where the counts are `by_position`, and so every event has a place of its own."""
RECENT_PERIODS = 4
_REACH = 8
"""An item is paired with this many on each side, so the work is linear in a history's length."""
_WINDOW = 2 * _REACH + 1
_NEIGHBOURS = dict.fromkeys(TABLES, 40) | dict.fromkeys(DIRECTED, 200)
_BACKWARD = 0.4
"""The weight of "a came after b" as evidence that b follows a."""
_FRESH = 1_000_000
"""A pair that only one user has had counts while it is among the log's latest so many users' items."""
_PLACES_AT_ONCE = 8192
_ITEM, _BASKET = 0, 1
"""The halves of the first number of a place in the line. The next two follow it."""
_TIME, _ORDER = 1, 2


def tables_of(cut: Cut) -> tuple[str, ...]:
    return TABLES + DIRECTED if cut.by_position else TABLES


def count_neighbours(pasts: Sequence[Past]) -> Iterator[dict[str, csr_array]]:
    """For each of these pasts of one log, oldest first: each item's best neighbours in each table."""
    line, size = _Line(pasts[-1]), pasts[-1].cut.items
    fresh_since = line.fresh_since([past.cut.time for past in pasts])
    cuts = list(prefetched(lambda past: _AtCut.of(past, pasts[-1], fresh_since), pasts, THREADS))
    fresh = np.zeros(len(line.times), bool)
    for cut in cuts:
        fresh |= (line.times >= cut.fresh_since) & (line.times < cut.past.cut.time)

    def count(block: np.ndarray) -> list[dict[str, tuple[np.ndarray, ...]]]:
        meetings = line.meetings(block, fresh, size)
        return [cut.best(meetings) for cut in cuts]

    with ThreadPoolExecutor(THREADS) as pool:  # A popular item's block must not hold up the next ones.
        parts = list(pool.map(count, line.blocks()))
    return (
        {name: _table([part[n].pop(name) for part in parts], past.cut.items) for name in tables_of(past.cut)}
        for n, past in enumerate(pasts)
    )


@dataclass(frozen=True)
class _Meetings:
    """Each time that a user had two items close together, sorted by the items `a` and `b`.

    The first three have an entry for each pair of items. Weights are whole numbers of `UNIT`ths.
    """

    a: np.ndarray
    b: np.ndarray
    ends: np.ndarray
    """The last meeting of each pair."""
    times: np.ndarray
    """Of the later item."""
    distances: np.ndarray
    """In baskets, from `a` to `b`."""
    weights: np.ndarray
    together: np.ndarray
    follows: np.ndarray

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.diff(values.cumsum(dtype=np.int64)[self.ends], prepend=0)


class _Line:
    """All users' items in the order of their first events, with `_REACH` empty places between users.

    It lies on the disk, so that memory need not hold it. A place's numbers are side by side, so that its
    whole neighbourhood is one fetch.
    """

    def __init__(self, past: Past) -> None:
        self._has_orders, length = "first_order" in past.columns, 0
        with TemporaryFile(dir=past.scratch) as line, TemporaryFile(dir=past.scratch) as by_item:
            for rows in prefetched(lambda had: _lined_up(had, past.dataset_numbers), past.had(), THREADS):
                places = np.flatnonzero((items := rows.view(np.int32)[:, _ITEM]) >= 0)
                keys_of(items[places], places + length).tofile(by_item)
                rows.tofile(line)
                length += len(rows)
            self._rows = np.asarray(np.memmap(line, np.int64)).reshape(length, -1)
            self._by_item = np.asarray(np.memmap(by_item, np.int64)) if by_item.tell() else np.zeros(0, int)
        self.times = self._rows[:, _TIME]
        self._by_item.sort()

    def fresh_since(self, cuts: Sequence[int]) -> dict[int, int]:
        """For each cut, the time of the first of the `_FRESH` latest places before it."""
        times = self.times[self.times < NEVER]
        times.sort()
        starts = zip(cuts, times.searchsorted(cuts) - _FRESH, strict=True)
        return {cut: times[start] if start > 0 else -NEVER for cut, start in starts}

    def blocks(self) -> Iterator[np.ndarray]:
        """Keys of an item and its place: those of one item, or of several that have few places in all."""
        items = self._by_item[::_PLACES_AT_ONCE] >> 32
        bounds = np.unique(self._by_item.searchsorted(np.append(items, items + 1) << 32))
        return (self._by_item[start:stop] for start, stop in pairwise(np.union1d(bounds, len(self._by_item))))

    def meetings(self, block: np.ndarray, fresh: np.ndarray, size: int) -> _Meetings:
        """Without the pairs that can count at no cut: those of one user, unless `fresh` marks their place."""
        own, is_new = Pairs(block), begins(block >> 32)
        places, item_bits, cell_bits = own.items, size.bit_length(), (len(block) * _WINDOW).bit_length() + 1
        width, is_fresh = self._rows.shape[1], sliding_window_view(fresh, _WINDOW)[places - _REACH]
        near = sliding_window_view(self._rows.ravel(), _WINDOW * width)[(places - _REACH) * width]
        near = near.reshape(-1, width)
        others = near.view(np.int32)[:, _ITEM].reshape(-1, _WINDOW)
        others[:, _REACH], is_fresh[:, :_REACH] = -1, is_fresh[:, _REACH, None]
        # A key's bits hold both items, the cell of `others`, and its freshness. An empty place's is below 0.
        keys = ((is_new.cumsum() - 1)[:, None] << item_bits | others) << cell_bits
        keys |= np.arange(0, 2 * keys.size, 2).reshape(keys.shape) | is_fresh
        keys = np.sort(keys, axis=None)
        keys = keys[keys.searchsorted(0) :]
        is_first = begins(keys >> cell_bits)
        kept = np.flatnonzero(~(is_first & np.roll(is_first, -1)) | (keys & 1).astype(bool))
        keys, ends = keys[kept], np.flatnonzero(np.roll(is_first[kept], -1))
        cells = ((keys & (1 << cell_bits) - 1) >> 1).astype(np.int32)
        ours, theirs = near.take(cells // _WINDOW * _WINDOW + _REACH, 0), near.take(cells, 0)
        distances = theirs.view(np.int32)[:, _BASKET] - ours.view(np.int32)[:, _BASKET]
        if self._has_orders:
            distances *= (theirs[:, _ORDER] != ours[:, _ORDER]) | (ours[:, _ORDER] == 0)
        pairs = keys[ends] >> cell_bits
        return _Meetings(
            own.rows[is_new][pairs >> item_bits],
            pairs & (1 << item_bits) - 1,
            ends,
            np.maximum(ours[:, _TIME], theirs[:, _TIME]),
            distances,
            *(by_distance.take(distances + _REACH) for by_distance in _weights()),
        )


def _lined_up(had: Had, dataset_numbers: np.ndarray) -> np.ndarray:
    """A row for each place. Within a basket the order is a hash's."""
    order = had["first"].argsort()
    order = order[stable_order(had["user"][order])]
    users, times = had["user"][order], had["first"][order]
    baskets = (begins(users) | begins(times)).cumsum(dtype=np.int32)
    pairs = users.astype(np.uint64) << np.uint64(32) | dataset_numbers[had["item"][order]].astype(np.uint64)
    order = order[keys_of(baskets, mix(mix(pairs)).astype(np.uint32)).argsort(kind="stable")]
    places = np.arange(len(order)) + _REACH * begins(users).cumsum()
    rows = np.full((places.max(initial=0) + 1 + _REACH, 2 + ("first_order" in had.names)), -1)
    rows.view(np.int32)[places, _ITEM], rows.view(np.int32)[places, _BASKET] = had["item"][order], baskets
    rows[:, _TIME] = NEVER
    rows[places, _TIME] = times
    if "first_order" in had.names:
        rows[places, _ORDER] = had["first_order"][order]
    return rows


def _weights() -> tuple[np.ndarray, ...]:
    """By the baskets from `a` to `b`: a pair weighs 1 within a basket, and less with each in between."""
    distances = np.arange(-_REACH, _REACH + 1)
    weights = 1 / np.sqrt(np.maximum(abs(distances), 1))
    whole = np.rint([UNIT * weights, UNIT * weights * np.where(distances < 0, _BACKWARD, 1)])
    return weights, *whole.astype(np.int64)


@dataclass(frozen=True)
class _AtCut:
    """Arrays are by the items of the latest past."""

    past: Past
    numbers: np.ndarray
    users: np.ndarray
    recent_users: np.ndarray
    fresh_since: int

    @classmethod
    def of(cls, past: Past, latest: Past, fresh_since: Mapping[int, int]) -> "_AtCut":
        numbers, half_life = past.numbers[latest.dataset_numbers], RECENT_PERIODS * past.cut.horizon_days
        found = past.totals(lambda had: {"users": 1.0, "recent": past.decayed(had["first"], half_life)})
        return cls(
            past, numbers, found["users"][numbers], found["recent"][numbers], fresh_since[past.cut.time]
        )

    def best(self, meetings: _Meetings) -> dict[str, tuple[np.ndarray, ...]]:
        """By table, in the cut's numbers: items, their numbers of neighbours, those, and their scores."""
        cut, before = self.past.cut, meetings.times < self.past.cut.time
        support = before.view(np.int8) << (meetings.times >= self.fresh_since)
        kept = np.flatnonzero(meetings.total(support) > 1)
        recency = self.past.decayed(np.minimum(meetings.times, cut.time), RECENT_PERIODS * cut.horizon_days)
        follows, together, recent = (
            meetings.total(values * before)[kept] / UNIT
            for values in (meetings.follows, meetings.together, np.rint(UNIT * recency * meetings.weights))
        )
        a, b, is_new = meetings.a[kept], meetings.b[kept], begins(meetings.a[kept])
        scores = [
            np.log(1 + follows),
            together / np.sqrt((self.users[a] + 3) * (self.users[b] + 3)),
            recent / np.sqrt((self.recent_users[a] + 1) * (self.recent_users[b] + 1)),
        ]
        for sign in (1, -1) if cut.by_position else ():
            ahead = sign * meetings.distances
            counts = meetings.total(UNIT // np.maximum(ahead, 1) * (before & (ahead > 0)))[kept] / UNIT
            scores.append(counts / (self.users[a] + 3))
        pairs, owners = Pairs(keys_of(is_new.cumsum() - 1, self.numbers[b])), self.numbers[a[is_new]]
        found: dict[str, tuple[np.ndarray, ...]] = {}
        for name, values in zip(tables_of(cut), scores, strict=True):
            # Rounded, so that equal scores give the same neighbours on every machine.
            best = Scores(pairs, (np.rint(values * 2**26) / 2**26).astype(np.float32))
            best = (best.where(values > 0) if name in DIRECTED else best).highest(
                len(owners), _NEIGHBOURS[name]
            )
            counts = best.pairs.counts(len(owners))
            found[name] = owners, counts, best.pairs.items.astype(np.int32), best.values
        return found


def _table(parts: list[tuple[np.ndarray, ...]], size: int) -> csr_array:
    if not parts:
        return Scores(Pairs(np.zeros(0, np.int64)), np.zeros(0, np.float32)).as_matrix(size, size)
    owners, counts, neighbours, scores = map(np.concatenate, zip(*parts, strict=True))
    offsets = np.zeros(size + 1, np.int32)
    offsets[owners + 1] = counts
    return csr_array((scores, neighbours, offsets.cumsum(dtype=np.int32)), shape=(size, size))
