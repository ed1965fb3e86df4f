"""Lists of ids: the users who asked to be forgotten, and the items that may or may not be recommended.

Every line is taken, or reading stops and names it. A line that may be a title, a header or an id counts as
an id, because an id that matches nothing does no harm and one that is lost does.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import TableSettings
from rec_pipeline.data.reading.columns import Role, SchemaError, describe_columns, plain, recognizer
from rec_pipeline.data.reading.delimited import PADDING, DelimitedTable
from rec_pipeline.data.reading.ids import IdColumn
from rec_pipeline.data.reading.layout import SPACED
from rec_pipeline.data.reading.listing import list_id_files
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.table import Batch, Table, matches
from rec_pipeline.data.roles import ID_HEADER, LISTED_USER
from rec_pipeline.data.summary import BadRow
from rec_pipeline.errors import InputError

log = logging.getLogger(__name__)

_SEPARATORS = ",;\t\x01\x1f"
_ALSO_IN_IDS = ("|", "::", *SPACED)
"""Separators that ids can hold, as `auth|123` does."""
_ONLY_IN_VALUES = r"[\d@]"
"""Characters that tell a value from a column's name."""
_QUOTED = re.compile('"((?:[^"]|"")*)"')


def excluded_users(data: DataSettings) -> list[str]:
    return sorted(read_ids(data.exclude_users)) if data.exclude_users else []


def read_ids(uri: str, setting: str = "data.exclude_users", role: Role = LISTED_USER) -> list[str]:
    """The distinct ids, in file order, of files with one id a line or of any tables with that column."""
    ids: dict[str, None] = {}
    known, listing = recognizer({role: None}), list_id_files(uri, setting)
    warnings = list(listing.warnings)
    for file in listing.files:
        with open_table(file.uri, TableSettings(), setting, known) as table:
            if isinstance(table, DelimitedTable):
                ids |= dict.fromkeys(_text_ids(table, role, known))
            elif table.names:
                ids |= dict.fromkeys(_column_ids(table, _id_column(table, role)))
            # No title is passed over here, whatever the table says.
            warnings += [warning for warning in table.warnings if ".skip_rows" not in warning]
    for warning in warnings:
        log.warning(warning)
    return list(ids)


def _text_ids(table: DelimitedTable, role: Role, known: Callable[[str], bool]) -> Iterator[str]:
    separator = str(table.detected.get("separator"))
    is_header = _is_id_header if separator in _ALSO_IN_IDS else known
    if len(table.own_names) < 2 or not any(map(is_header, table.own_names)):
        yield from _line_ids(table, table.lines(), role, known)
        return
    yield from _line_ids(table, islice(table.lines(), table.title_lines), role, known)
    name = _id_column(table, role)
    ids = list(_column_ids(table, name))
    if not _is_id_header(name):
        # In `85123A,product` the word is a value, and the id stands before it.
        before = table.own_names[: table.own_names.index(name)] if name in table.own_names else []
        if before and (name in ids or re.search(_ONLY_IN_VALUES, before[0])):
            raise _not_one_id(table, role, table.title_lines + 1, separator.join(table.own_names))
        yield name
    yield from ids


def _line_ids(table: Table, lines: Iterable[str], role: Role, known: Callable[[str], bool]) -> list[str]:
    """One id from each line that is not blank. Spreadsheets' quotes and closing separators are taken off."""
    ids: list[str] = []
    headed, spaced = False, table.detected.get("separator") in SPACED
    for number, line in enumerate(lines, 1):
        text = line.lstrip(PADDING).rstrip(f"{PADDING}{_SEPARATORS}\n\x1a")
        if quoted := _QUOTED.fullmatch(text):
            text = quoted[1].replace('""', '"').strip(PADDING)
        headed |= not ids and known(text)
        if not text or _is_id_header(text):
            continue
        words = re.split(r"\||::| ", text)
        several = len(words) > 1 and (
            any(map(_is_id_header, words)) or (not headed and (spaced or "|" in text or "::" in text))
        )
        if not quoted and (several or re.search(r'[,;\0-\x1f]|^["\[{]', text)):
            raise _not_one_id(table, role, number, text)
        ids.append(text)
    column = IdColumn(table, "the list")
    column.read(pa.array(ids, pa.string()))
    column.warn()
    return ids


def _not_one_id(table: Table, role: Role, line: int, text: str) -> SchemaError:
    row = BadRow(file=table.uri, line=line, reason="not one id", text=text[:200])
    return SchemaError(
        f"{table.section} has a bad row: {row}. Write one id a line, in double quotes if it holds "
        f"a separator, or begin the file with a header that has the column {role.name}_id."
    )


def _column_ids(table: Table, name: str) -> Iterator[str]:
    column, is_text = IdColumn(table, name), isinstance(table, DelimitedTable)
    others = [other for other in table.own_names if other != name] if is_text else []
    for batch in table.batches([name, *others]):
        values = batch.columns[name]
        if table.holds_lists(name):
            values = values.fill_null(pa.scalar([None], values.type))  # No list is no id, and is named.
            batch, values = batch.take(pc.list_parent_indices(values).to_numpy()), values.flatten()
        elif len(table.own_names) == 1 and table.detected["format"] == "parquet":
            batch, values = batch.take(np.flatnonzero(values.is_valid())), values.drop_null()  # Blank lines.
        ids, faults = column.read(values)
        faults["the header of another table"] = _headers(batch, others, ids)
        if len(rejects := table.sort_out(batch, [(ids, faults)])[1]):
            raise InputError(f"{table.section} has a bad row: {BadRow(**rejects[:1].to_pylist()[0])}")
        yield from (text for text in ids.to_pylist() if not _is_id_header(text))
    column.warn()


def _headers(batch: Batch, others: list[str], ids: pa.Array) -> np.ndarray:
    """The rows that begin a second export, which has its ids in another column."""
    found = np.zeros(len(ids), bool)
    for name in others:
        found |= np.fromiter(map(_is_id_header, batch.columns[name].to_pylist()), bool, len(ids))
    return found & ~matches(ids, _ONLY_IN_VALUES)


def _is_id_header(text: str) -> bool:
    return "id" in text.lower() and bool(ID_HEADER.fullmatch(plain(text)))


def _id_column(table: Table, role: Role) -> str:
    names = table.own_names if len(table.own_names) == 1 else role.candidates(table)
    if not names or (len(names) > 1 and role.rank(names[0]) == role.rank(names[1])):
        raise SchemaError(
            f"{table.uri} ({table.section}) must hold one id a line, or have one column {role.name}_id. "
            f"{describe_columns(table)}"
        )
    return names[0]
