"""The encoded log on the local disk, for stages that pass over it."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from rec_pipeline.data.sequences import Sequences


class Spool:
    """Chunks of whole users, of which one at a time is in memory. No chunk and no row is empty."""

    def __init__(self, folder: Path, item_rows: int) -> None:
        self.item_rows = item_rows
        self.events = 0
        self._folder = folder
        self._chunks = 0

    def __len__(self) -> int:
        return self._chunks

    def __iter__(self) -> Iterator[Sequences]:
        return map(self._read, range(self._chunks))

    def append(self, rows: Sequences) -> None:
        if not len(rows.items):
            return
        rows = rows.occupied()
        with self._path(self._chunks).open("wb") as file:
            for array in (rows.users, rows.offsets, rows.items, rows.times):
                np.save(file, array)
        self._chunks += 1
        self.events += len(rows.items)

    def rewrite(self, change: Callable[[Sequences], Sequences]) -> None:
        chunks = iter(self)
        self._chunks = self.events = 0  # No chunk is overwritten before it has been read.
        for rows in chunks:
            self.append(change(rows))

    def _read(self, number: int) -> Sequences:
        with self._path(number).open("rb") as file:
            return Sequences(np.load(file), np.load(file), np.load(file), np.load(file))

    def _path(self, number: int) -> Path:
        return self._folder / f"chunk-{number}"
