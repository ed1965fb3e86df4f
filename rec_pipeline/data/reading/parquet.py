"""Parquet, with nested fields named by their path."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rec_pipeline.data.reading.table import MAX_NESTING, TOO_DEEP, Batch, Table, is_list
from rec_pipeline.data.reading.typed import lengths_of
from rec_pipeline.errors import InputError

BATCH_ROWS = 2**17
_START_ROWS = 2**12


class ParquetTable(Table):
    def __init__(self, path: Path, uri: str, section: str) -> None:
        super().__init__(uri, section)
        self._path = path
        self.detected = {"format": "parquet"}
        with self._open() as file:
            leaves = [
                leaf for field in file.schema_arrow for leaf in self._leaves(field.type, (field.name,), 0)
            ]
        self.own_names = [".".join(keys) for keys, _ in leaves]
        self._paths = dict(zip(self.own_names, leaves, strict=True))
        self._lists = {name: ".".join(keys[:depth]) for name, (keys, depth) in self._paths.items() if depth}

    def _leaves(
        self, kind: pa.DataType, keys: tuple[str, ...], in_list: int
    ) -> Iterator[tuple[tuple[str, ...], int]]:
        """The keys of each plain value, and how many of them lead to a list. None leads through two."""
        if len(keys) > MAX_NESTING:
            raise InputError(f"{self.uri}: {TOO_DEEP}")
        if pa.types.is_struct(kind):
            for field in kind:
                yield from self._leaves(field.type, (*keys, field.name), in_list)
        elif is_list(kind) and not in_list:
            yield from self._leaves(kind.value_type, keys, len(keys))
        elif not pa.types.is_nested(kind):
            yield keys, in_list

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # With a buffer, a row group of any size is read piece by piece.
            with pq.ParquetFile(
                self._path, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
            ) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(
                f"{self.uri} is damaged, cut short or not Parquet ({error}). Export or copy it again."
            ) from None

    def _read(self, names: list[str]) -> Iterator[Batch]:
        return self._read_in(BATCH_ROWS, names)

    def _read_start(self, names: list[str]) -> Iterator[Batch]:
        return self._read_in(_START_ROWS, names)

    def _read_in(self, batch_rows: int, names: list[str]) -> Iterator[Batch]:
        paths = {name: self._paths[name] for name in names}
        # Writers differ in what they call the levels of a list, so a list is asked for by its first key.
        stored = [keys[0] if in_list else name for name, (keys, in_list) in paths.items()]
        done = 0
        with self._open() as file:
            for rows in file.iter_batches(batch_rows, columns=list(dict.fromkeys(stored))):
                rows.validate(full=True)
                columns = {name: _follow(rows[keys[0]], keys[1:]) for name, (keys, _) in paths.items()}
                lines = np.arange(done, done + len(rows)) + 1
                done += len(rows)
                yield Batch(columns, lines, done / file.metadata.num_rows)


def _follow(values: pa.Array, keys: tuple[str, ...]) -> pa.Array:
    if is_list(values.type):
        ends = np.cumsum(lengths_of(values))
        return pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), _follow(values.flatten(), keys))
    if keys:
        return _follow(pc.struct_field(values, [keys[0]]), keys[1:])
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
