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

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.features import FeatureSettings
from rec_pipeline.data.catalogue import Column, read_catalogue
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.reading.table import Faults
from rec_pipeline.data.reading.typed import as_categories, as_number, as_prose, as_vector, lengths_of
from rec_pipeline.errors import InputError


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

    def with_vectors(self, ids: pa.Array, vectors: np.ndarray) -> "Attributes":
        """One more column of vectors. Items that the catalogue lacks are added."""
        everyone = pa.concat_arrays([self.ids, ids]).unique().sort()
        rows = numbers_in(everyone, self.ids)

        def spread(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan, values.dtype)])[rows]

        texts, categories = [*self.texts, ""], [*self.categories, []]
        return Attributes(
            everyone,
            [texts[row] for row in rows],
            [categories[row] for row in rows],
            [spread(values, rows) for values in self.numbers],
            [*(spread(values, rows) for values in self.vectors), spread(vectors, numbers_in(everyone, ids))],
            self.rejects,
        )


def read_attributes(data: DataSettings, settings: FeatureSettings) -> Attributes:
    readers: dict[str, Callable[[pa.Array], tuple[pa.Array, Faults]]] = {
        "text": as_prose,
        "categories": partial(as_categories, separator=settings.category_separator),
        "numbers": as_number,
        "vectors": as_vector,
    }
    columns = [
        Column(name, f"features.{kind}", read)
        for kind, read in readers.items()
        for name in getattr(settings, kind) or ()
    ]
    if columns and not data.items:
        raise InputError(f"{columns[0].setting} names a column of the catalogue. Set --items (data.items).")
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


def _plain(texts: pa.ChunkedArray) -> list[str]:
    return [" ".join(normalize("NFC", html.unescape(text or "")).split()) for text in texts.to_pylist()]


def _buckets(columns: dict[str, list[list[str]]], items: int, buckets: int) -> list[list[int]]:
    found: list[set[int]] = [set() for _ in range(items)]
    for name, column in columns.items():
        for own, values in zip(found, column, strict=True):
            own.update(zlib.crc32(f"{name}={value}".encode()) % buckets for value in values if value)
    return list(map(sorted, found))


def _matrix(name: str, lists: pa.Array, ids: pa.Array) -> np.ndarray:
    lengths = lengths_of(lists)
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
