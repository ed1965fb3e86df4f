"""Filters on the catalogue's columns: `COLUMN:VALUE` and `COLUMN:LOW..HIGH`. A value is only compared."""

import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.outputs import RecommendSettings
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.reading.table import is_list, matches
from rec_pipeline.data.reading.typed import as_number, lengths_of
from rec_pipeline.errors import RequestError

MOST_FILTERS = 100
_DATE = r"^(\d{4})-(\d\d)-(\d\d)([ t].*)?$"
_CLOSING_ZEROS = r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$"
_BOUND = re.compile(r"[-+]?(\d+(\.\d+)?|\.\d+)(e[-+]?\d+)?", re.ASCII)


class ItemFilters:
    """Masks are bool `[items]`, in the order of `item_ids`. An item that the catalogue lacks matches nothing.

    >>> shop = pa.table({"sku": ["a", "b", "c"], "aisle": [["Tea"], ["tea", "rice"], ["soap"]]})
    >>> filters = ItemFilters(shop.append_column("price", [[["2"], ["9.5"], ["3"]]]), pa.array(list("abcd")))
    >>> filters.matching(("aisle:tea", "aisle:soap", "price:..5")).tolist()
    [True, False, True, False]
    """

    def __init__(self, columns: pa.Table | None, item_ids: pa.Array) -> None:
        columns = pa.table({}) if columns is None else columns
        self._ids = columns.column(0) if columns.num_columns else item_ids[:0]
        self._columns = {name: _Column(name, columns[name]) for name in columns.column_names}
        self._rows = numbers_in(item_ids, self._ids)
        self.matching = lru_cache(32)(lambda filters: self._matching_rows(filters)[self._rows])

    def among(self, item_ids: pa.Array, filters: tuple[str, ...]) -> np.ndarray:
        """`matching`, for other items."""
        return self._matching_rows(filters)[
            numbers_in(item_ids, self._ids) if filters else np.full(len(item_ids), -1)
        ]

    def _matching_rows(self, filters: tuple[str, ...]) -> np.ndarray:
        """An item needs one of the values that are given for a column, and must lie in every range."""
        if len(filters) > MOST_FILTERS:
            raise RequestError(f"A list takes up to {MOST_FILTERS} filters, not {len(filters):,}.")
        size = len(self._ids) + 1  # The last entry serves -1.
        conditions: dict[tuple[str, str], np.ndarray] = {}
        for column, text in map(self._parsed, filters):
            is_range = ".." in text and text not in column.codes
            mask = conditions.setdefault((column.name, text if is_range else ""), np.zeros(size, bool))
            mask[column.within(text) if is_range else column.having(text)] = True
        return np.logical_and.reduce([np.ones(size, bool), *conditions.values()])

    def names(self, filters: Sequence[str]) -> set[str]:
        """The columns that these filters read."""
        return {self._parsed(one)[0].name for one in filters}

    def column(self, name: str) -> "_Column":
        if not self._columns:
            raise RequestError(
                f"There is no catalogue to take the column {name[:100]!r} from. Set data.items."
            )
        alike = (own for own in self._columns if own.lower() == name.strip().lower())
        if (found := name if name in self._columns else next(alike, None)) is None:
            raise RequestError(
                f"The catalogue has no column {name[:100]!r}. It has: {', '.join(self._columns)}."
            )
        return self._columns[found]

    def categories(self, name: str) -> np.ndarray:
        """int `[items]`: a number for each item's first value in the column, or -1."""
        column, found = self.column(name), np.full(len(self._ids) + 1, -1, np.int32)
        rows, firsts = np.unique(column.rows, return_index=True)
        found[rows] = column.encoded.indices.to_numpy()[firsts]
        return found[self._rows]

    def _parsed(self, given: str) -> tuple["_Column", str]:
        if ":" not in given:
            raise RequestError(f"A filter is COLUMN:VALUE or COLUMN:LOW..HIGH, not {given[:100]!r}.")
        named = (name for name in self._columns if given.startswith(f"{name}:"))  # A name can hold a colon.
        name = max(named, key=len, default=given.partition(":")[0])
        column, text = self.column(name), _plain_value(given[len(name) + 1 :])
        if not text:
            raise RequestError(f"The filter {given[:100]!r} has no value.")
        return column, text


def offered_by(settings: RecommendSettings, filters: ItemFilters) -> np.ndarray:
    """The items that match `recommend.filters`. It also refuses a `diversity` by an unknown column."""
    key = "filters"
    try:
        offered, key = filters.matching(settings.filters), "diversity.column"
        if settings.diversity:
            filters.column(settings.diversity.column)
    except RequestError as error:
        raise RequestError(f"recommend.{key}: {error}") from None
    if not offered.any():
        raise RequestError(f"No item matches recommend.filters ({', '.join(settings.filters)}).")
    return offered


class _Column:
    """Its values, each with its row. They are indexed when a filter first asks."""

    def __init__(self, name: str, cells: pa.ChunkedArray) -> None:
        self.name, self._cells = name, cells

    @cached_property
    def _filled(self) -> tuple[pa.Array, np.ndarray]:
        values, rows = self._cells.combine_chunks(), np.arange(len(self._cells))
        if is_list(values.type):
            values, rows = values.flatten(), rows.repeat(lengths_of(values))
        filled = matches(values := _plain(values.fill_null("")), ".")
        return values.filter(filled), rows[filled]

    @property
    def rows(self) -> np.ndarray:
        return self._filled[1]

    @cached_property
    def encoded(self) -> pa.DictionaryArray:
        return self._filled[0].dictionary_encode()

    @cached_property
    def codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.encoded.dictionary.to_pylist())}

    def having(self, text: str) -> np.ndarray:
        return self.rows[self.encoded.indices.to_numpy() == self.codes.get(text, -1)]

    def within(self, text: str) -> np.ndarray:
        """Both ends count, and one may be left out."""
        low, _, high = (part.strip() for part in text.partition(".."))
        values, are_dates = self._ordered
        try:
            least, most = (
                _bound(one, are_dates) if one else end for one, end in ((low, -np.inf), (high, np.inf))
            )
        except ValueError:
            wanted = "dates such as 2024-03-01" if are_dates else "numbers"
            raise RequestError(f"A range of {self.name} takes {wanted}, not {text[:100]!r}.") from None
        if least > most or not (low or high):
            raise RequestError(
                f"The range {text[:100]!r} of {self.name} needs a bound, and the lower one first."
            )
        return self.rows[(values >= least) & (values <= most)]

    @cached_property
    def _ordered(self) -> tuple[np.ndarray, bool]:
        """The values as numbers, a date as YYYYMMDD, and whether they are dates. A mere word is NaN."""
        given = self.encoded.dictionary
        dates = matches(given, _DATE)
        values, faults = as_number(pc.replace_substring_regex(given, _DATE, r"\1\2\3"))
        numbers, numeric = values.to_numpy(zero_copy_only=False), matches(given, r"\d")
        unclear = numeric & np.logical_or.reduce([np.isnan(numbers), dates != dates.any(), *faults.values()])
        if unclear.any() or not numeric.any():
            example = f", such as {given[int(unclear.argmax())].as_py()[:100]!r}" if len(given) else ""
            raise RequestError(
                f"A range needs plain numbers or ISO dates, and the column {self.name} has others{example}."
            )
        return numbers[self.encoded.indices.to_numpy()], bool(dates.any())


def _bound(text: str, is_date: bool) -> float:
    if is_date:
        return float(f"{date.fromisoformat(text):%Y%m%d}")
    if not _BOUND.fullmatch(text):
        raise ValueError(text)
    return float(text)


def _plain(texts: pa.Array) -> pa.Array:
    """Without what differs between exports of one table: letter case, spaces around, and closing zeros."""
    texts = pc.utf8_normalize(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), "NFC")
    return pc.replace_substring_regex(texts, _CLOSING_ZEROS, r"\1\2")


def _plain_value(text: str) -> str:
    """Arrow compiles its pattern in every call, so it gets only what Python could treat otherwise."""
    if len(text) < 100 and text.isascii() and text.isprintable():
        return re.sub(_CLOSING_ZEROS, r"\1\2", text.strip().lower())
    return _plain(pa.array([text]))[0].as_py()
