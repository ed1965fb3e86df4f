"""The catalogue's columns that `features` names, read into one form whatever the file's format."""

import hashlib
import html
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.features import FeatureSettings
from rec_pipeline.data.catalogue import Column, read_catalogue
from rec_pipeline.data.reading.table import Faults, is_list, matches
from rec_pipeline.data.reading.values import as_numbers, as_text
from rec_pipeline.errors import InputError

_NO_NUMBER = r"(?i)^\s*(|n/?a|nan|null|none|-|[-+]?inf(inity)?)\s*$"
_LISTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s][^,]*)""")


@dataclass(frozen=True)
class Attributes:
    """One row for each item, in the order of the ids."""

    ids: pa.Array
    texts: list[str]
    """The labelled text fields, or empty text."""
    categories: list[list[int]]
    """The buckets that they hash to."""
    numbers: list[np.ndarray]
    """By column: float64 `[items]`, NaN where there is none."""
    vectors: list[np.ndarray]
    """By column: float32 `[items, size]`, NaN where there is none."""
    rejects: pa.Table

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.ids.to_pylist(), self.texts, self.categories)).encode())
        for values in (*self.numbers, *self.vectors):
            digest.update(np.nan_to_num(values, nan=np.inf).tobytes())
        return digest.hexdigest()[:16]


def read_attributes(data: DataSettings, settings: FeatureSettings) -> Attributes:
    readers: dict[str, Callable[[pa.Array], tuple[pa.Array, Faults]]] = {
        "text": _texts,
        "categories": partial(_categories, separator=settings.category_separator),
        "numbers": _numbers,
        "vectors": _vectors,
    }
    columns = [
        Column(name, f"features.{kind}", read)
        for kind, read in readers.items()
        for name in getattr(settings, kind) or ()
    ]
    catalogue = read_catalogue(data, columns)
    rows = catalogue.rows.sort_by("item_id")

    def of(kind: str) -> dict[str, pa.ChunkedArray]:
        return {one.name: rows[one.key] for one in columns if one.setting == f"features.{kind}"}

    ids, categories = (
        rows["item_id"].combine_chunks(),
        {name: own.to_pylist() for name, own in of("categories").items()},
    )
    fields = {
        name: _plain(own)
        for name, own in ({"title": rows["title"]} if settings.text is None else of("text")).items()
    }
    if settings.words:
        categories |= {
            f"{name} word": [re.findall(r"\w+", text.casefold()) for text in own]
            for name, own in fields.items()
        }
    return Attributes(
        ids,
        [
            "\n".join(f"{name}: {own[row]}" for name, own in fields.items() if own[row])
            for row in range(len(ids))
        ],
        _buckets(categories, len(ids), settings.category_buckets),
        [column.to_numpy() for column in of("numbers").values()],
        [_matrix(name, column.combine_chunks(), ids) for name, column in of("vectors").items()],
        catalogue.rejects,
    )


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _like(lists: pa.Array, values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.append(0, _lengths(lists).cumsum()), values)


def _texts(values: pa.Array) -> tuple[pa.Array, Faults]:
    if is_list(values.type):
        return pc.binary_join(_like(values, as_text(values.flatten()).fill_null("")), " "), {}
    return as_text(values), {}


def _categories(values: pa.Array, separator: str) -> tuple[pa.Array, Faults]:
    lists = values
    if not is_list(values.type):
        lists = pa.array(
            [_split(text, separator) for text in as_text(values).to_pylist()], pa.list_(pa.string())
        )
    return _like(lists, pc.utf8_trim_whitespace(as_text(lists.flatten()))), {}


def _split(text: str | None, separator: str) -> list[str]:
    """A list that Python or JSON has spelt out counts as that list."""
    if text and text.startswith("[") and text.endswith("]"):
        return [(single or double or bare).strip() for single, double, bare in _LISTED.findall(text[1:-1])]
    return text.split(separator) if text else []


def _numbers(values: pa.Array) -> tuple[pa.Array, Faults]:
    if is_list(values.type):
        return pa.nulls(len(values), pa.float64()), {
            "a list in place of a number": np.ones(len(values), bool)
        }
    numbers = as_numbers(values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values)
    texts = as_text(values).fill_null("")
    return pa.array(np.where(np.isfinite(numbers), numbers, np.nan)), {
        "not a number": np.isnan(numbers) & ~matches(texts, _NO_NUMBER),
        "the comma could mark thousands or decimals": matches(texts, r"^\s*[-+]?[1-9]\d{0,2},\d{3}\s*$"),
    }


def _vectors(values: pa.Array) -> tuple[pa.Array, Faults]:
    if not is_list(values.type):
        bare = pc.utf8_trim(as_text(values), "[](){} \t\r\n")
        values = pc.split_pattern_regex(pc.if_else(matches(bare, _NO_NUMBER), None, bare), r"[\s,;|]+")
    with np.errstate(over="ignore"):
        numbers = as_numbers(values.flatten()).astype(np.float32)
    wrong = np.zeros(len(values), dtype=bool)
    wrong[np.repeat(np.arange(len(values)), _lengths(values))[~np.isfinite(numbers)]] = True
    return _like(values, pa.array(numbers)), {"not a vector of finite numbers": wrong}


def _plain(texts: pa.ChunkedArray) -> list[str]:
    return [" ".join(normalize("NFC", html.unescape(text or "")).split()) for text in texts.to_pylist()]


def _buckets(columns: dict[str, list[list[str]]], items: int, buckets: int) -> list[list[int]]:
    found: list[set[int]] = [set() for _ in range(items)]
    for name, column in columns.items():
        for own, values in zip(found, column, strict=True):
            own.update(zlib.crc32(f"{name}={value}".encode()) % buckets for value in values if value)
    return list(map(sorted, found))


def _matrix(name: str, lists: pa.Array, ids: pa.Array) -> np.ndarray:
    lengths = _lengths(lists)
    if not lengths.any():
        raise InputError(f"No item has a vector in the column {name!r} (features.vectors).")
    size = int(np.bincount(lengths[lengths > 0]).argmax())
    if len(odd := np.flatnonzero((lengths > 0) & (lengths != size))):
        raise InputError(
            f"The vectors in the column {name!r} (features.vectors) have {size} numbers, "
            f"but that of the item {ids[odd[0]].as_py()!r} has {lengths[odd[0]]}."
        )
    matrix = np.full((len(lists), size), np.nan, dtype=np.float32)
    matrix[lengths > 0] = lists.flatten().to_numpy().reshape(-1, size)
    return matrix
