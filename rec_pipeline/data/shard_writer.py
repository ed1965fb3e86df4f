"""Writing one part of a dataset: Parquet shards, and the index that `Shards` reads them by."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rec_pipeline.data.shards import RowGroup, ShardIndex, Span, index_name
from rec_pipeline.storage.draft import Draft

GROUP_EVENTS = 65_536
"""A row group ends with the user who brings it to this many events."""
GROUP_RECORDS = 16_384
FILE_GROUPS = 32

_MOST_HELD_OUT_ROWS = 2000
_FEWEST_HELD_OUT_GROUPS = 8


def held_out_group_rows(rows: int) -> int:
    """Rows in each held-out row group. Ranks share out whole groups, so a small part needs several."""
    return min(_MOST_HELD_OUT_ROWS, -(-rows // _FEWEST_HELD_OUT_GROUPS))


class ShardWriter:
    """Cuts rows into row groups and files. The bytes do not depend on the portions that rows come in."""

    def __init__(self, draft: Draft, part: str, scratch: Path, group_rows: int | None = None) -> None:
        self._draft = draft
        self._part = part
        self._path = scratch / f"{part}.parquet"
        self._group_rows = group_rows or GROUP_EVENTS
        self._index = ShardIndex()
        self._waiting: list[pa.Table] = []
        """Rows that do not yet fill a group."""
        self._groups: list[pa.Table] = []
        """Groups that do not yet fill a file."""

    def add(self, table: pa.Table) -> None:
        table = pa.concat_tables([*self._waiting, table])
        offsets = np.append(0, self._events(table).cumsum())
        start = 0
        while True:
            stop = min(int(offsets.searchsorted(offsets[start] + GROUP_EVENTS)), start + self._group_rows)
            if stop > len(table):
                break
            self._add_group(table[start:stop])
            start = stop
        self._waiting = [table[start:]] if start < len(table) else []

    def finish(self) -> tuple[int, int]:
        """Writes what is left and the index. Returns the numbers of rows and events."""
        if self._waiting:
            self._add_group(self._waiting.pop())
        if self._groups:
            self._write_file()
        self._draft.write(index_name(self._part), self._index.model_dump_json().encode())
        return sum(group.rows for group in self._index.groups), sum(
            group.events for group in self._index.groups
        )

    def _options(self, schema: pa.Schema) -> dict[str, Any]:
        """Integers are delta-encoded, which Parquet does not offer for other types."""
        leaves = dict(
            (f"{one.name}.list.element", one.type.value_type)
            if pa.types.is_list(one.type)
            else (one.name, one.type)
            for one in schema
        )
        encodings = {
            path: "DELTA_BINARY_PACKED" for path, kind in leaves.items() if pa.types.is_integer(kind)
        }
        return {"use_dictionary": False, "column_encoding": encodings}

    def _events(self, table: pa.Table) -> np.ndarray:
        return pc.list_value_length(table["items"]).to_numpy()

    def _add_group(self, table: pa.Table) -> None:
        self._groups.append(table.combine_chunks())
        if len(self._groups) == FILE_GROUPS:
            self._write_file()

    def _write_file(self) -> None:
        name = f"{self._part}/{len(self._index.footers):05}.parquet"
        schema = self._groups[0].schema
        with pq.ParquetWriter(self._path, schema, write_statistics=False, **self._options(schema)) as writer:
            for table in self._groups:
                writer.write_table(table, row_group_size=len(table))
        content, metadata = memoryview(self._path.read_bytes()), pq.read_metadata(self._path)

        def span(start: int, stop: int) -> Span:
            return Span(start=start, stop=stop, crc32=zlib.crc32(content[start:stop]))

        for number, table in enumerate(self._groups):
            group = metadata.row_group(number)
            first, last = group.column(0), group.column(group.num_columns - 1)
            stop = _start(last) + last.total_compressed_size
            events = int(self._events(table).sum())
            self._index.groups.append(
                RowGroup(
                    file=name,
                    number=number,
                    rows=len(table),
                    events=events,
                    span=span(_start(first), stop),
                )
            )
        self._index.footers[name] = span(stop, len(content))
        self._draft.add(name, self._path)
        self._groups = []


class RecordWriter(ShardWriter):
    """For impressions and edges. Text is stored as dictionaries, so a reader looks each value up once."""

    def __init__(self, draft: Draft, part: str, scratch: Path, group_rows: int | None = None) -> None:
        super().__init__(draft, part, scratch, group_rows or GROUP_RECORDS)

    def _options(self, schema: pa.Schema) -> dict[str, Any]:
        return {}

    def _events(self, table: pa.Table) -> np.ndarray:
        return np.ones(len(table), np.int64)

    def _add_group(self, table: pa.Table) -> None:
        columns = [
            column.dictionary_encode() if pa.types.is_string(column.type) else column
            for column in table.combine_chunks().columns
        ]
        super()._add_group(pa.table(columns, table.column_names))


def without_dictionaries(table: pa.Table) -> pa.Table:
    columns = [one.cast(pa.string()) if pa.types.is_dictionary(one.type) else one for one in table.columns]
    return pa.table(columns, table.column_names)


def _start(column: pq.ColumnChunkMetaData) -> int:
    return column.dictionary_page_offset or column.data_page_offset
