"""Counting the values of a column, and finding their rows in a table."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.hashing import hash_texts
from rec_pipeline.data.reading.table import flags

_MODULE_ATTRIBUTES = re.compile(
    "apply|bfloat16|buffers|children|clear|compile|cpu|cuda|double|eval|float|forward|half|ipu|items|keys"
    "|modules|mtia|parameters|pop|to|train|training|type|update|values|xpu"
)
"""TorchRec makes a table's name an attribute of a torch module, which has these already."""
_Index = tuple[np.ndarray, np.ndarray]
"""The ids' hashes in ascending order, and the row of each."""


def table_names(names: Iterable[str]) -> dict[str, str]:
    """For features or node types, distinct names that can stand in paths and in torch's modules."""
    tables: dict[str, str] = {}
    for name in sorted(set(names)):
        table = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:64] or "table"
        while _MODULE_ATTRIBUTES.fullmatch(table) or table in tables.values():
            table += "_"
        tables[name] = table
    return tables


def by_distinct(
    values: pa.Array, convert: Callable[[pa.StringArray], np.ndarray], missing: int
) -> np.ndarray:
    """`convert(values)` with `missing` for a null. Of a dictionary, each entry is converted once."""
    if pa.types.is_dictionary(values.type):
        converted = np.append(convert(values.dictionary), missing)
        return converted[values.indices.fill_null(-1).to_numpy()]
    return (
        np.where(flags(values.is_valid()), convert(values), missing) if values.null_count else convert(values)
    )


class Vocabulary:
    """Distinct ids, numbered from 0. Unlike Arrow's `index_in`, a lookup does not rehash them all."""

    def __init__(self, ids: pa.Array | pa.ChunkedArray, index: _Index | None = None) -> None:
        """`index` is that of an earlier vocabulary of the same ids."""
        self.ids = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
        self.index = index or _index(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def numbers(self, values: pa.Array, unknown: int = -1, missing: int = -1) -> np.ndarray:
        def find(texts: pa.StringArray) -> np.ndarray:
            if not len(self.ids):
                return np.full(len(texts), unknown)
            hashes, order = self.index
            rows = order.take(hashes.searchsorted(hash_texts(texts)), mode="clip")
            return np.where(flags(pc.equal(self.ids.take(rows), texts)), rows, unknown)

        return by_distinct(values, find, missing)


def _index(ids: pa.Array) -> _Index:
    hashes = hash_texts(ids)
    order = hashes.argsort()
    return hashes[order], order


class Counts:
    """How often each value comes, in memory that grows only with the number of distinct ones."""

    def __init__(self) -> None:
        self._parts = [pa.table({"id": pa.array([], pa.string()), "count": pa.array([], pa.int64())})]

    def add(self, values: pa.Array | pa.ChunkedArray) -> None:
        counted = pc.value_counts(values.drop_null())
        self._parts.append(pa.table([counted.field(0).cast(pa.string()), counted.field(1)], ["id", "count"]))
        if sum(map(len, self._parts[1:])) > 2 * len(self._parts[0]) + 2**16:
            self._parts = [self._summed()]

    def table(self) -> pa.Table:
        """`id` and `count`, the commonest first."""
        return self._summed().sort_by([("count", "descending"), ("id", "ascending")])

    def _summed(self) -> pa.Table:
        sums = pa.concat_tables(self._parts).group_by("id").aggregate([("count", "sum")])
        return pa.table({"id": sums["id"], "count": sums["count_sum"]})
