"""Counting the items that lie close in users' histories, for several cuts in one pass."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import BinaryIO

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


def tables_of(cut: Cut) -> tuple[str, ...]:
    return TABLES + DIRECTED if cut.by_position else TABLES


def count_neighbours(pasts: Sequence[Past]) -> Iterator[dict[str, csr_array]]:
    """For each of these pasts of one log, oldest first: each item's best neighbours in each table."""
    line, size = _Line(pasts[-1]), pasts[-1].cut.items
    cuts = list(prefetched(lambda past: _AtCut.of(past, pasts[-1], line), pasts, THREADS))
    fresh = np.zeros(len(line.times), bool)
    for cut in cuts:
        fresh |= (line.times >= cut.fresh_since) & (line.times < cut.past.cut.time)

    def count(block: np.ndarray) -> list[dict[str, tuple[np.ndarray, ...]]]:
        meetings = line.meetings(block, fresh, size)
        return [cut.best(meetings) for cut in cuts]

    parts = list(prefetched(count, line.blocks(), THREADS))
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
    """All users' items in the order of their first events, with `_REACH` empty places between users."""

    def __init__(self, past: Past) -> None:
        with ExitStack() as stack:  # On the disk, so that memory need not hold them.
            files: dict[str, BinaryIO] = {}
            kinds, length = {}, 0
            for had in past.had():
                columns = _lined_up(had, past.dataset_numbers)
                places = np.flatnonzero(columns["items"] >= 0)
                columns["by_item"] = keys_of(columns["items"][places], places + length)
                length += len(columns["items"])
                for name, values in columns.items():
                    if name not in files:
                        files[name] = stack.enter_context(tempfile.TemporaryFile(dir=past.scratch))
                    values.tofile(files[name])
                    kinds[name] = values.dtype
            found = {
                name: np.asarray(np.memmap(file, kinds[name])) if file.tell() else np.zeros(0, kinds[name])
                for name, file in files.items()
            }
        self.items, self.times, self._baskets = found["items"], found["times"], found["baskets"]
        self._orders, self._by_item = found.get("orders"), found["by_item"]
        self._by_item.sort()

    def blocks(self) -> Iterator[np.ndarray]:
        """Keys of an item and its place: those of one item, or of several that have few places in all."""
        items = self._by_item[::_PLACES_AT_ONCE] >> 32
        bounds = np.unique(self._by_item.searchsorted(np.append(items, items + 1) << 32))
        return (self._by_item[start:stop] for start, stop in pairwise(np.union1d(bounds, len(self._by_item))))

    def meetings(self, block: np.ndarray, fresh: np.ndarray, size: int) -> _Meetings:
        """Without the pairs that can count at no cut: those of one user, unless `fresh` marks their place."""
        own, is_new = Pairs(block), begins(block >> 32)
        places, item_bits, cell_bits = own.items, size.bit_length(), (len(block) * _WINDOW).bit_length() + 1
        others, is_fresh = (sliding_window_view(one, _WINDOW)[places - _REACH] for one in (self.items, fresh))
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
        ours = places[rows := cells // _WINDOW]
        theirs = ours + (cells - rows * _WINDOW - _REACH)
        distances = self._baskets[theirs] - self._baskets[ours]
        if self._orders is not None:
            distances *= (self._orders[theirs] != self._orders[ours]) | (self._orders[ours] == 0)
        pairs = keys[ends] >> cell_bits
        return _Meetings(
            own.rows[is_new][pairs >> item_bits],
            pairs & (1 << item_bits) - 1,
            ends,
            self.times[np.maximum(ours, theirs)],
            distances,
            *(by_distance.take(distances + _REACH) for by_distance in _weights()),
        )


def _lined_up(had: Had, dataset_numbers: np.ndarray) -> dict[str, np.ndarray]:
    """Within a basket the order is a hash's."""
    order = had["first"].argsort()
    order = order[stable_order(had["user"][order])]
    users, times = had["user"][order], had["first"][order]
    baskets = (begins(users) | begins(times)).cumsum(dtype=np.int32)
    pairs = users.astype(np.uint64) << np.uint64(32) | dataset_numbers[had["item"][order]].astype(np.uint64)
    order = order[keys_of(baskets, mix(mix(pairs)).astype(np.uint32)).argsort(kind="stable")]
    places = np.arange(len(order)) + _REACH * begins(users).cumsum()
    columns = {"items": had["item"][order], "times": times, "baskets": baskets}
    columns |= {"orders": had["first_order"][order]} if "first_order" in had.names else {}
    for name, values in columns.items():
        empty = NEVER if name == "times" else -1
        columns[name] = np.full(places.max(initial=0) + 1 + _REACH, empty, values.dtype)
        columns[name][places] = values
    return columns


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
    def of(cls, past: Past, latest: Past, line: _Line) -> "_AtCut":
        numbers, half_life = past.numbers[latest.dataset_numbers], RECENT_PERIODS * past.cut.horizon_days
        found = past.totals(lambda had: {"users": 1.0, "recent": past.decayed(had["first"], half_life)})
        since = -NEVER
        if (rows := int(found["users"].sum())) > _FRESH:
            times = line.times[line.times < past.cut.time]
            times.partition(rows - _FRESH)
            since = times[rows - _FRESH]
        return cls(past, numbers, found["users"][numbers], found["recent"][numbers], since)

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
