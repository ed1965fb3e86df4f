"""Training batches, streamed from a dataset's shards in an order that can be entered anywhere.

An epoch shuffles the row groups, takes them a window at a time and shuffles the rows of each window.
The index gives every group's size, so the window that holds a position is found without reading.
"""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.errors import PipelineError

Batch = TypeVar("Batch")

_WINDOW_GROUPS = 16
"""About a million events, or 12 MB. The window in use and the next one are all that is held."""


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


@dataclass(frozen=True)
class _Window:
    epoch: int
    number: int
    groups: list[RowGroup]
    skip: int
    """How many of its shuffled rows come before the start of the stream."""


class BatchStream(IterableDataset, Generic[Batch]):
    """`(position, collate(rows, position))` for each global batch from `start` to the end of `epochs` epochs.

    Each row comes once an epoch, in an order that depends only on the seed and the epoch. An epoch's
    last batch can be short. Every rank walks the same batches and its `collate` keeps its own share, so
    all ranks make the same number of steps and a position holds for any number of them.
    """

    def __init__(
        self,
        shards: Shards,
        batch_size: int,
        seed: int,
        collate: Callable[[Any, Position], Batch],
        start: Position,
        epochs: int,
        decode: Callable[[pa.Table], Examples] = Sequences.from_arrow,
    ) -> None:
        self.shards = shards
        self.batch_size = batch_size
        self.seed = seed
        self.collate = collate
        self.decode = decode
        self.epochs = epochs
        self.batches_per_epoch = -(-shards.rows // batch_size)
        if not 0 <= start.batch <= self.batches_per_epoch:
            raise ValueError(f"{start} is not in an epoch of {self.batches_per_epoch} batches.")
        self.start = self._after(start, 0)

    def __iter__(self) -> Iterator[tuple[Position, Batch]]:
        # A DataLoader asks its workers in turn, so dealing out the batches in turn keeps their order.
        worker = get_worker_info()
        share, shares = (worker.id, worker.num_workers) if worker else (0, 1)
        for count, rows in enumerate(self._batches()):
            if count % shares == share:
                position = self._after(self.start, count)
                yield position, self.collate(rows, position)

    def _after(self, position: Position, batches: int) -> Position:
        epochs, batch = divmod(position.batch + batches, self.batches_per_epoch)
        return Position(position.epoch + epochs, batch)

    def _batches(self) -> Iterator[Examples]:
        pieces: list[Examples] = []  # More than one where a batch lies across windows.
        row = self.start.batch * self.batch_size
        for window in prefetched(self._load, self._windows(), ahead=1):
            taken = 0
            while taken < len(window):
                pieces.append(window.slice(taken, taken + self.batch_size - row % self.batch_size))
                taken += len(pieces[-1])
                row = (row + len(pieces[-1])) % self.shards.rows
                if row % self.batch_size == 0:
                    yield window.concatenate(pieces)
                    pieces = []

    def _windows(self) -> Iterator[_Window]:
        skip = self.start.batch * self.batch_size
        count = -(-len(self.shards.groups) // _WINDOW_GROUPS)
        for epoch in range(self.start.epoch, self.epochs):
            order = self._random(epoch).permutation(len(self.shards.groups))
            for number, members in enumerate(np.array_split(order, count)):
                groups = [self.shards.groups[member] for member in members]
                rows = sum(group.rows for group in groups)
                if skip < rows:
                    yield _Window(epoch, number, groups, skip)
                skip = max(0, skip - rows)

    def _load(self, window: _Window) -> Examples:
        groups = list(map(self.decode, self.shards.read_each(window.groups)))
        rows = groups[0].concatenate(groups)
        return rows.take(self._random(window.epoch, window.number).permutation(len(rows))[window.skip :])

    def _random(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))


class _Explained(IterableDataset):
    """Yields a `PipelineError` as a value, because a DataLoader would bury its message in a traceback."""

    def __init__(self, stream: BatchStream) -> None:
        self.stream = stream

    def __iter__(self) -> Iterator[object]:
        try:
            yield from self.stream
        except PipelineError as error:
            yield error


def _unchanged(value: object) -> object:
    return value


def _start_worker(parent: int, _number: int) -> None:
    """Leaves the rank's process group: a rank that is told to stop needs batches until it has saved.

    Nothing that signals the group reaches the worker then, so it ends by itself when the rank is gone.
    The DataLoader's own watch is not enough, as it waits for ever to hand over a large batch.
    """

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    os.setpgid(0, 0)
    threading.Thread(target=watch, daemon=True).start()


def load(
    stream: BatchStream[Batch], workers: int = 0, pin_memory: bool = False
) -> Generator[tuple[Position, Batch], None, None]:
    """The stream, in the same order for any number of worker processes. Closing it ends the workers."""
    loader = DataLoader(
        _Explained(stream),
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=workers,
        worker_init_fn=partial(_start_worker, os.getpid()),
        multiprocessing_context="fork" if workers else None,
        pin_memory=pin_memory,
        generator=torch.Generator(),  # Or its seed would be drawn from the random stream of training.
    )
    for value in loader:
        if isinstance(value, PipelineError):
            raise value
        position, batch = value
        yield position, batch
