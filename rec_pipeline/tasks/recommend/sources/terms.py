"""The catalogue as the `content` source reads it: the words and categories of each item, and its price."""

import hashlib
import html
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.features import FeatureSettings
from rec_pipeline.data.catalogue import Catalogue, Column, read_catalogue
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.reading.table import Faults
from rec_pipeline.data.reading.typed import as_categories, as_number, as_prose

_CATEGORY = re.compile(r"categor|brand|genre|department|class|group|(^|[\W_])(type|tags?)$", re.IGNORECASE)
_PRICE = re.compile(r"price", re.IGNORECASE)

Read = Callable[[pa.Array], tuple[pa.Array, Faults]]


@dataclass(frozen=True)
class Terms:
    ids: pa.Array
    matrices: dict[str, csr_array]
    """`words` and `categories`: TF-IDF `[items, terms]`, with rows of length 1."""
    numbers: dict[str, np.ndarray]
    """By column: float32 `[items]`, NaN where there is none."""

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.ids.to_pylist(), list(self.numbers))).encode())
        for matrix in self.matrices.values():
            digest.update(matrix.indptr.tobytes() + matrix.indices.tobytes())
        for values in self.numbers.values():
            digest.update(np.nan_to_num(values, nan=np.inf).tobytes())
        return digest.hexdigest()[:16]

    def of(self, ids: pa.Array) -> "Terms":
        """For these items. One that the catalogue lacks has no terms."""
        rows = numbers_in(ids, self.ids)
        matrices = {
            name: vstack([matrix, csr_array((1, matrix.shape[1]), dtype=np.float32)], "csr")[rows]
            for name, matrix in self.matrices.items()
        }
        numbers = {name: np.append(own, np.float32(np.nan))[rows] for name, own in self.numbers.items()}
        return Terms(ids, matrices, numbers)


def read_terms(data: DataSettings, settings: FeatureSettings) -> Terms:
    """The columns that `features` names. Where it names none: the title, and what is called a category,
    a brand or a price."""
    return _read_terms(read_catalogue(data), data, settings)


@lru_cache(1)
def _read_terms(catalogue: Catalogue, data: DataSettings, settings: FeatureSettings) -> Terms:
    names = catalogue.other_columns

    def columns(kind: str, read: Read, usual: Iterable[str]) -> list[Column]:
        if chosen := getattr(settings, kind):
            return [Column(name, f"features.{kind}", read) for name in chosen]
        # Nobody asked for these, so a value that cannot be read is only missing.
        return [Column(name, f"features.{kind}", lambda values: (read(values)[0], {})) for name in usual]

    split = partial(as_categories, separator=settings.category_separator)
    texts = columns("text", as_prose, ())
    categories = columns("categories", split, filter(_CATEGORY.search, names))
    numbers = columns("numbers", as_number, filter(_PRICE.search, names))
    rows = read_catalogue(data, [*texts, *categories, *numbers]).rows.sort_by("item_id")
    words: list[set[str]] = [set() for _ in range(len(rows))]
    for key in [column.key for column in texts] or ["title"]:
        for own, text in zip(words, rows[key].to_pylist(), strict=True):
            own.update(re.findall(r"\w+", html.unescape(text or "").casefold()))
    labels: list[set[str]] = [set() for _ in range(len(rows))]
    for column in categories:
        for own, values in zip(labels, rows[column.key].to_pylist(), strict=True):
            own.update(f"{column.name}={value}" for value in values or () if value)
    matrices = {"words": _tf_idf(words), "categories": _tf_idf(labels)}
    return Terms(
        rows["item_id"].combine_chunks(),
        {name: matrix for name, matrix in matrices.items() if matrix.nnz},
        {column.name: rows[column.key].to_numpy().astype(np.float32) for column in numbers},
    )


def _tf_idf(terms: list[set[str]]) -> csr_array:
    lists = pa.array(list(map(sorted, terms)), pa.list_(pa.string()))
    encoded, offsets = lists.flatten().dictionary_encode(), lists.offsets.to_numpy()
    columns, rows = encoded.indices.to_numpy(), np.arange(len(terms)).repeat(np.diff(offsets))
    weights = np.log1p(len(terms) / np.bincount(columns)[columns])
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return csr_array((weights.astype(np.float32), (rows, columns)), (len(terms), len(encoded.dictionary)))
