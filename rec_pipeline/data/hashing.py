"""64-bit hashes of whole columns, the same on every machine. Stored models depend on them."""

import numpy as np
import pyarrow as pa

from rec_pipeline.data.reading.table import flags, is_list
from rec_pipeline.data.reading.typed import lengths_of

ODD = 0x9E3779B97F4A7C15
_EVENT_KEY = ["user_id", "item_id", "time"]
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)


def hash_texts(texts: pa.StringArray) -> np.ndarray:
    return mix(_absorb_texts(np.zeros(len(texts), np.uint64), texts))


def hash_text(text: str) -> np.uint64:
    """`hash_texts` for one, without the overhead of arrays.

    >>> texts = ["", "7", "8 bytes!", "a longer id with é", "x" * 2000]
    >>> list(map(hash_text, texts)) == hash_texts(pa.array(texts)).tolist()
    True
    """
    content, value = text.encode(), 0
    words = (int.from_bytes(content[start : start + 8], "little") for start in range(0, len(content), 8))
    for word in ((len(content) << 54) % 2**64, *words, 0):
        value ^= word
        value = (value ^ value >> 32) * ODD % 2**64
        value ^= value >> 29
    return np.uint64(value)


def hash_rows(rows: pa.RecordBatch) -> np.ndarray:
    """Of `time` and then the other columns, which hold text, numbers, or lists of either.

    An event's optional column counts only where it is not null, so a null equals a column that is absent.
    """
    keys = key_columns(rows)
    hashes = _hash_columns(keys)
    for name in rows.column_names[keys.num_columns :]:
        named = mix(hashes ^ hash_texts(pa.array([name])))
        hashes = np.where(flags(rows[name].is_valid()), _absorb(named, rows[name]), hashes)
    return hashes


def key_columns(rows: pa.RecordBatch) -> pa.RecordBatch:
    """What identifies a row: an event's user, item and time, or all columns of an impression or an edge."""
    return rows.select(_EVENT_KEY) if rows.column_names[:3] == _EVENT_KEY and rows.num_columns > 3 else rows


def _hash_columns(rows: pa.RecordBatch) -> np.ndarray:
    hashes = rows["time"].to_numpy().astype(np.uint64)
    for column in rows.drop_columns("time").columns:
        hashes = _absorb(hashes, column)
    return mix(hashes)


def mix(values: np.ndarray) -> np.ndarray:
    """Spreads every bit over the word, in place."""
    values ^= values >> np.uint64(32)
    values *= np.uint64(ODD)
    values ^= values >> np.uint64(29)
    return values


def _absorb(hashes: np.ndarray, column: pa.Array) -> np.ndarray:
    if pa.types.is_string(column.type):
        return _absorb_texts(hashes, column)
    if not is_list(column.type):
        return mix(
            hashes ^ column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).view(np.uint64)
        )
    lengths = lengths_of(column)
    starts = lengths.cumsum() - lengths
    places = np.arange(lengths.sum()) - np.repeat(starts, lengths) + 1
    sums = np.append(np.uint64(0), _absorb(mix(places.astype(np.uint64)), column.flatten()).cumsum())
    return mix(hashes ^ (sums[starts + lengths] - sums[starts]))


def _absorb_texts(hashes: np.ndarray, texts: pa.StringArray) -> np.ndarray:
    """Mixes each text into its row's hash, eight bytes at a time. A null counts as empty."""
    if not len(texts):
        return hashes
    texts = texts.fill_null("") if texts.null_count else texts
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1, 4 * texts.offset)
    padded = (data.to_pybytes() if data else b"") + bytes(8)
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    starts, lengths = offsets[:-1].astype(np.intp), np.diff(offsets)
    hashes = mix(hashes ^ (lengths.astype(np.uint64) << np.uint64(54)))
    for done in range(0, lengths.max(), 8):
        rows = slice(None) if done < lengths.min() else np.flatnonzero(lengths > done)
        word = words[done:][starts[rows]]
        if done + 8 > lengths.min():
            word &= _LOW_BYTES.take(np.minimum(lengths[rows] - done, 8))
        hashes[rows] = mix(hashes[rows] ^ word)
    return hashes
