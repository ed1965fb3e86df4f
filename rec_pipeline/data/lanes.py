"""The order of an epoch, in lanes that can be read apart and entered anywhere.

An epoch shuffles the row groups and cuts their rows into lanes of equal length. A lane takes its groups a
window at a time, and shuffles the rows of each window. A global batch is the next piece of every lane.
The index gives every group's size, so the window that holds a position is found without reading.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.shards import RowGroup, Shards

MIXED_GROUPS = 16
"""A batch mixes about so many row groups at least: a million events, or 12 MB."""
_PIECE_ROWS = 1024
"""A lane gives a batch at least so many rows. Smaller pieces would mean more windows in memory."""
_LEAST_LANE_GROUPS = 2
"""A group at the end of a lane is read by the next lane too."""


class Examples(Protocol):
    """Rows in memory, such as `Sequences`."""

    def __len__(self) -> int: ...

    def take(self, rows: np.ndarray, /) -> Self: ...

    def slice(self, start: int, stop: int) -> Self: ...

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self: ...


@dataclass(frozen=True, order=True)
class Position:
    """A global batch. Both numbers count from 0; one past an epoch's last batch is the next epoch's start."""

    epoch: int = 0
    batch: int = 0


def places(number: int, count: int, rows: int) -> range:
    """The places in a batch of so many `rows` that go to one of `count` lanes or ranks. The first has any."""
    return range(-(-number * rows // count), -(-(number + 1) * rows // count))


@dataclass(frozen=True)
class _Window:
    key: tuple[int, int]
    groups: list[RowGroup]
    rows: range
    """Those of the groups' rows that are the lane's."""
    skip: int
    """How many of its shuffled rows come before the start of the stream."""


class Lanes:
    """Their number follows from the dataset and the batch size, and never from the ranks."""

    def __init__(
        self, shards: Shards, batch_size: int, seed: int, epochs: int, decode: Callable[[pa.Table], Examples]
    ) -> None:
        self._shards, self._batch_size, self._decode = shards, batch_size, decode
        self._seed, self._epochs = seed, epochs
        self._sizes = np.array([group.rows for group in shards.groups])
        self.count = max(min(batch_size // _PIECE_ROWS, len(shards.groups) // _LEAST_LANE_GROUPS), 1)
        self.batches_per_epoch = -(-shards.rows // batch_size)

    def rows_in(self, batch: int) -> int:
        """An epoch's last batch can be short."""
        return min(self._batch_size, self._shards.rows - batch * self._batch_size)

    def positions(self, start: Position) -> Iterator[Position]:
        size = self.batches_per_epoch
        return (
            Position(*divmod(n, size)) for n in range(start.epoch * size + start.batch, self._epochs * size)
        )

    def pieces(self, lane: int, start: Position, mixed: bool) -> Iterator[list[Examples]]:
        """The lane's rows of each batch from `start`, in a part for each window that they lie in.

        It holds the window in use and the next. If `mixed`, it alone mixes as many groups as a batch does.
        """
        size = MIXED_GROUPS if mixed else -(-MIXED_GROUPS // self.count)
        windows, window, taken = prefetched(self._load, self._windows(lane, start, size), ahead=1), None, 0
        for position in self.positions(start):
            parts, wanted = [], len(places(lane, self.count, self.rows_in(position.batch)))
            while wanted:
                if window is None or taken == len(window):
                    window, taken = next(windows), 0
                parts.append(window.slice(taken, taken + wanted))
                taken, wanted = taken + len(parts[-1]), wanted - len(parts[-1])
            yield parts

    def _windows(self, lane: int, start: Position, size: int) -> Iterator[_Window]:
        full = self.batches_per_epoch - 1
        usual, last = (places(lane, self.count, self.rows_in(batch)) for batch in (0, full))
        first, stop = full * usual.start + last.start, full * usual.stop + last.stop
        skip = start.batch * len(usual)
        for epoch in range(start.epoch, self._epochs):
            order = self._random(epoch).permutation(len(self._sizes))
            bounds = np.append(0, self._sizes[order].cumsum())
            own = np.arange(bounds.searchsorted(first, "right") - 1, bounds.searchsorted(stop))
            for number, members in enumerate(np.array_split(own, -(-len(own) // size))):
                low, high = bounds[[members[0], members[-1] + 1]].tolist()
                rows = range(max(low, first) - low, min(high, stop) - low)
                if skip < len(rows):
                    groups = [self._shards.groups[member] for member in order[members]]
                    yield _Window((epoch, number * self.count + lane), groups, rows, skip)
                skip = max(0, skip - len(rows))

    def _load(self, window: _Window) -> Examples:
        groups = list(map(self._decode, self._shards.read_each(window.groups)))
        order = window.rows.start + self._random(*window.key).permutation(len(window.rows))
        return groups[0].concatenate(groups).take(order[window.skip :])

    def _random(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=key))
