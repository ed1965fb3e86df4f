"""An event's optional columns: its type, quantity, value, order and title. What cannot be read is null."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.event_columns import EventColumns
from rec_pipeline.data.hashing import hash_texts
from rec_pipeline.data.reading.ids import PLACEHOLDERS
from rec_pipeline.data.reading.table import Batch, flags
from rec_pipeline.data.reading.values import as_numbers, as_text
from rec_pipeline.data.titles import as_titles

_NEGATIVE = r"^\(([\d.,]+)\)$|^([\d.,]+)-$"
"""As accountants and SAP write it: `(1)` and `1-`."""


def read_extras(batch: Batch, columns: EventColumns, missing_ids: Sequence[str]) -> dict[str, pa.Array]:
    """The optional columns that the file has, under their names in `Sequences.columns`."""
    readers = {
        "types": (columns.type, _types),
        "quantities": (columns.quantity, _numbers),
        "values": (columns.value, _numbers),
        "orders": (columns.order, lambda values: _order_hashes(values, missing_ids)),
        "titles": (columns.title, as_titles),
    }
    return {name: read(batch.columns[column]) for name, (column, read) in readers.items() if column}


def _types(values: pa.Array) -> pa.Array:
    """Lower-case text."""
    encoded = as_text(values).dictionary_encode()
    names = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
    return pc.if_else(pc.equal(names, ""), None, names).take(encoded.indices)


def _numbers(values: pa.Array) -> pa.Array:
    """Finite float32."""
    if pa.types.is_string(values.type):  # Prices and quantities recur, so each spelling is parsed once.
        encoded = values.dictionary_encode(null_encoding="encode")
        numbers = as_numbers(pc.replace_substring_regex(encoded.dictionary, _NEGATIVE, r"-\1\2"))[
            encoded.indices.to_numpy()
        ]
    else:
        numbers = as_numbers(values)
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32) + np.float32(
            0
        )  # -0 becomes 0, so equal numbers have equal bytes.
    return pa.array(numbers, mask=~np.isfinite(numbers))


def _order_hashes(values: pa.Array, missing_ids: Sequence[str]) -> pa.Array:
    """int64. A word such as `null` is no id: it would join unrelated events into one basket."""
    ids = pc.utf8_trim_whitespace(as_text(values)).fill_null("")
    absent = flags(pc.is_in(ids, pa.array(["", *PLACEHOLDERS, *missing_ids])))
    return pa.array(hash_texts(ids).view(np.int64), mask=absent)
