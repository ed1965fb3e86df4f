"""A rank's share of each training batch, streamed from a dataset's shards."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from rec_pipeline.data.lanes import Examples, Lanes, Position, places
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.errors import PipelineError

Batch = TypeVar("Batch")
Rows = TypeVar("Rows", bound=Examples)

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False, kw_only=True)
class GlobalBatch(Position, Generic[Rows]):
    """A position, with what every rank knows of the batch there."""

    size: int
    """How many rows all ranks have together. Their shares differ by one row at most, and can be empty."""
    common: Rows | None = None
    """If asked for, rows of the batch that every rank gets: all of them, or a sample of 1,024 or more."""


class BatchStream(IterableDataset, Generic[Batch]):
    """`(position, collate(rows, global_batch))` for each batch from `start` to the end of `epochs` epochs.

    Each row comes once an epoch. Which rows make a batch does not depend on the ranks, so a position holds
    for any number of them, and all make the same steps. A rank reads only the lanes that its share lies in.
    """

    def __init__(
        self,
        shards: Shards,
        batch_size: int,
        seed: int,
        collate: Callable[[Any, GlobalBatch], Batch],
        start: Position,
        epochs: int,
        *,
        rank: int = 0,
        ranks: int = 1,
        decode: Callable[[pa.Table], Examples] = Sequences.from_arrow,
        cost: Callable[[Any], np.ndarray] | None = None,
        with_common: bool = False,
    ) -> None:
        """With each row's `cost`, ranks that divide a lane get even shares of its cheap and costly rows."""
        self._shards, self._collate, self._decode, self._cost = shards, collate, decode, cost
        self._rank, self._ranks, self._with_common = rank, ranks, with_common
        self._lanes = Lanes(shards, batch_size, seed, epochs, decode)
        self.batches_per_epoch = self._lanes.batches_per_epoch
        if not 0 <= start.batch <= self.batches_per_epoch:
            raise ValueError(f"{start} is not in an epoch of {self.batches_per_epoch} batches.")
        self._start = Position(start.epoch + 1) if start.batch == self.batches_per_epoch else start

    def __iter__(self) -> Iterator[tuple[Position, Batch]]:
        # A DataLoader asks its workers in turn, so dealing out the batches in turn keeps their order.
        worker, lanes = get_worker_info(), self._lanes
        turn, turns = (worker.id, worker.num_workers) if worker else (0, 1)
        own = range(
            self._rank * lanes.count // self._ranks, places(self._rank, self._ranks, lanes.count).stop
        )
        readers = {
            lane: lanes.pieces(lane, self._start, mixed=self._with_common and lane == 0)
            for lane in ([0, *own] if self._with_common else own)
        }
        for count, position in enumerate(lanes.positions(self._start)):
            pieces = {lane: next(reader) for lane, reader in readers.items()}
            if count % turns == turn:
                size = lanes.rows_in(position.batch)
                rows = self._joined([part for lane in own for part in self._mine(lane, pieces[lane], size)])
                common = self._joined(pieces[0]) if self._with_common else None
                whole = GlobalBatch(position.epoch, position.batch, size=size, common=common)
                yield position, self._collate(rows, whole)

    def _mine(self, lane: int, parts: list[Examples], size: int) -> list[Examples]:
        """This rank's rows of what the lane gives a batch of that size."""
        given, wanted = places(lane, self._lanes.count, size), places(self._rank, self._ranks, size)
        numbers = np.arange(max(given.start, wanted.start), min(given.stop, wanted.stop)) - given.start
        if len(numbers) in (0, len(given)):
            return parts if len(numbers) else []
        piece = self._joined(parts)
        if self._cost:  # Any run of these numbers is spread evenly over the order of the costs.
            spread = (np.arange(len(piece)) * _GOLDEN % 1).argsort(kind="stable")
            numbers = self._cost(piece).argsort(kind="stable")[spread[numbers]]
        return [piece.take(numbers)]

    def _joined(self, parts: list[Examples]) -> Examples:
        return parts[0].concatenate(parts) if parts else self._no_rows

    @cached_property
    def _no_rows(self) -> Examples:
        return self._decode(self._shards.read(self._shards.groups[0])[:1]).slice(0, 0)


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
