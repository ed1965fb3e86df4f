"""The encoded log on the local disk, for stages that pass over it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from safetensors.numpy import load_file, save_file

from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import Sequences

Value = TypeVar("Value")

_FIELDS = ("users", "offsets", "items", "times")


class Spool:
    """Chunks of whole users, of which only a few at a time are in memory. No chunk and no row is empty.

    All chunks have the same `columns`.
    """

    def __init__(self, folder: Path, item_rows: int) -> None:
        self.item_rows = item_rows
        self.events = 0
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._chunks = 0
        self._column_names: list[str] = []

    def __len__(self) -> int:
        return self._chunks

    def __iter__(self) -> Iterator[Sequences]:
        return map(self._read, range(self._chunks))

    def map(self, function: Callable[[Sequences], Value]) -> Iterator[Value]:
        """The function of each chunk, in order. Threads work on the next chunks meanwhile."""
        return prefetched(lambda number: function(self._read(number)), range(self._chunks), ahead=2)

    def append(self, rows: Sequences) -> None:
        if not len(rows.items):
            return
        rows = rows.occupied()
        self._column_names = list(rows.columns)
        arrays = {name: getattr(rows, name) for name in _FIELDS} | dict(rows.columns)
        save_file({name: np.ascontiguousarray(one) for name, one in arrays.items()}, self._path(self._chunks))
        self._chunks += 1
        self.events += len(rows.items)

    def rewrite(self, change: Callable[[Sequences], Sequences]) -> None:
        chunks = iter(self)
        self._chunks = self.events = 0  # No chunk is overwritten before it has been read.
        for rows in chunks:
            self.append(change(rows))

    def _read(self, number: int) -> Sequences:
        # Not `np.load`: it parses its header with `ast`, which can fail when threads do so at once.
        arrays = load_file(self._path(number))
        users, offsets, items, times = (arrays[name] for name in _FIELDS)
        return Sequences(users, offsets, items, times, {name: arrays[name] for name in self._column_names})

    def _path(self, number: int) -> Path:
        return self._folder / f"chunk-{number}"
