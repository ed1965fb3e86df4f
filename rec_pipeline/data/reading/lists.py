"""Rows with several values in a column: as a list, in one text cell, or in one of several columns."""

import re
from collections.abc import Container, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.table import Batch, Table, flags, is_list, matches
from rec_pipeline.data.reading.typed import lengths_of
from rec_pipeline.data.reading.values import as_text, is_blank, is_text

_SEPARATORS = "|;, "
_BRACKETED = r"^\[.*\]$|^\{[^:]*,[^:]*\}$"
_GROUPED_NUMBER = r"^\d{1,3}([, ]\d{3})+$"


def elements(values: pa.Array) -> pa.Array:
    return values.flatten() if is_list(values.type) else values


def is_filled(values: pa.Array) -> np.ndarray:
    """Marks the rows that have a value or, of lists, an element that is not blank."""
    filled = ~is_blank(as_text(elements(values)))
    if not is_list(values.type):
        return filled
    return np.bincount(pc.list_parent_indices(values).to_numpy()[filled], minlength=len(values)) > 0


def one_row_each(batch: Batch, name: str, alongside: Container[str]) -> Batch:
    """A row for each element of the lists in `name`, and one with a null for an empty list.

    The lists `alongside` give each row its element, or null where the two lists differ in length.
    """
    lists = batch.columns[name]
    if not is_list(lists.type):
        return batch
    lengths = lengths_of(lists)
    rows = np.repeat(np.arange(len(lists)), np.maximum(lengths, 1))
    places = np.arange(len(rows)) - rows.searchsorted(rows)

    def spread(column: pa.Array) -> pa.Array:
        own = lengths_of(column)
        absent = (own != lengths) | (own == 0)
        return column.flatten().take(pa.array((own.cumsum() - own)[rows] + places, mask=absent[rows]))

    spreads = {
        own: spread(column)
        for own, column in batch.columns.items()
        if is_list(column.type) and (own == name or own in alongside)
    }
    others = {own: column for own, column in batch.columns.items() if own not in spreads}
    taken = Batch(others, batch.lines, batch.share_read, batch.rejects, batch.failures).take(rows)
    taken.columns.update(spreads)
    return taken


def merge(table: Table, name: str, sources: Sequence[str]) -> str:
    """Derives the column `name`, which has each row's value from the first of `sources` that is filled."""
    as_lists = any(map(table.holds_lists, sources))

    def first_filled(batch: Batch) -> pa.Array:
        columns, count = [batch.columns[source] for source in sources], len(batch.lines)
        first = np.argmax([is_filled(column) for column in columns], axis=0)
        alike = pa.concat_arrays(list(map(_as_lists if as_lists else as_text, columns)))
        return alike.take(first * count + np.arange(count))

    table.derive(name, sources, first_filled, name if as_lists else None)
    return name


def _as_lists(values: pa.Array) -> pa.ListArray:
    lengths = lengths_of(values) if is_list(values.type) else np.ones(len(values), int)
    return _lists_of(as_text(elements(values)), lengths)


def _lists_of(values: pa.Array, lengths: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), values)


def split_column(table: Table, name: str, separator: str) -> None:
    """From now on the column holds lists."""
    table.derive(name, [name], lambda batch: split_cells(batch.columns[name], separator), name)


def split_cells(values: pa.Array, separator: str) -> pa.ListArray:
    """`a|b`, `a, b` and `["a", "b"]` as lists, without blank elements."""
    texts = as_text(values)
    bracketed = matches(texts, r"^\[.*\]$|^\{.*\}$")
    parts = pc.split_pattern(pc.if_else(bracketed, pc.utf8_slice_codeunits(texts, 1, -1), texts), separator)
    words, rows = pc.utf8_trim_whitespace(parts.flatten()), pc.list_parent_indices(parts).to_numpy()
    words = pc.if_else(bracketed[rows], pc.utf8_trim(words, "'\""), words)
    kept = ~is_blank(words)
    return _lists_of(words.filter(kept), np.bincount(rows[kept], minlength=len(texts)))


def detect_separator(values: pa.Array, plural: bool) -> str | None:
    """What stands between the ids in a sample's cells, if any. `plural` is said of the column's name.

    An id can hold any separator, as `green tea` and `12|34` do, so the parts have to look like ids too.
    """
    if not is_text(values) or not matches(values, f"[{_SEPARATORS}[]").any():
        return None
    cells = as_text(values).filter(~is_blank(as_text(values)))
    lists = cells.filter(matches(cells, _BRACKETED))
    if 2 * len(lists) > len(cells):
        return "," if matches(lists, ",").any() or not matches(lists, r"""['"\d] +['"\d]""").any() else " "
    return next(filter(partial(_separates_ids, cells, plural), _SEPARATORS), None)


def _separates_ids(cells: pa.StringArray, plural: bool, separator: str) -> bool:
    lists = split_cells(cells, separator)
    lengths = lengths_of(lists)
    if not (several := lengths > 1).any():
        return False
    joined, parts = cells.filter(several), lists.filter(several).flatten().unique()
    if matches(joined, _GROUPED_NUMBER).all() and matches(joined, r"^\d\d?\D").any():
        return False
    shapes = {re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", part)) for part in parts.to_pylist()}
    coded = len(shapes) == 1 and "0" in min(shapes)
    stand_alone = flags(pc.is_in(parts, lists.filter(~several).flatten())).mean() >= 0.5
    if separator == " " and not coded:
        return bool(plural and (stand_alone or matches(parts, r"\d").all()))
    uneven = lengths.min() < lengths.max() or (lengths.min() > 2 and "a" in min(shapes))
    return bool(plural or stand_alone or (coded and uneven and several.mean() >= 0.05))
