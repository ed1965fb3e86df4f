"""The item catalogue, which gives items their titles and features."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import CatalogueSource
from rec_pipeline.data.catalogue_files import list_catalogue, open_catalogue
from rec_pipeline.data.id_matching import IdMatch, match_ids
from rec_pipeline.data.reading.columns import (
    SchemaError,
    find_column,
    named_column,
    require_column,
    require_single,
)
from rec_pipeline.data.reading.ids import IdColumn
from rec_pipeline.data.reading.table import REJECTS, Faults, Table, content, is_list, matches
from rec_pipeline.data.reading.values import as_text, is_blank
from rec_pipeline.data.roles import CATALOGUE_ITEM, TITLE
from rec_pipeline.data.summary import BadRow
from rec_pipeline.data.titles import commonest_titles
from rec_pipeline.errors import InputError
from rec_pipeline.storage.files import FileInfo

_TITLES = pa.schema({"item_id": pa.string(), "title": pa.string()})
_TITLE_PLACES = 8
"""Without a header, the title is looked for in so many columns."""


@dataclass(frozen=True)
class Column:
    """A catalogue column that a setting names, and the conversion of its values to one type."""

    name: str
    setting: str
    read: Callable[[pa.Array], tuple[pa.Array, Faults]]

    @property
    def key(self) -> str:
        return f"{self.setting}: {self.name}"


@dataclass(frozen=True, eq=False)
class Catalogue:
    rows: pa.Table
    """`item_id`, `title` and each `Column.key`: every item once, in file order. A missing title is empty."""
    rejects: pa.Table
    warnings: list[str]
    detected: dict[str, object]
    """The values of `data.catalogue` that the last file was read with."""
    other_columns: list[str]
    """Those that every file has, besides the id and the title."""
    repeats: int = 0
    """How many rows were of an item that another row has too."""

    @property
    def titles(self) -> pa.Table:
        return self.rows.select(_TITLES.names)

    @cached_property
    def digest(self) -> str:
        """A hash of the ids and titles alone, wherever and however they are stored."""
        digest = hashlib.sha256()
        for column in self.titles.sort_by("item_id").columns:
            texts = column.combine_chunks()
            digest.update(pc.binary_length(texts).to_numpy().astype("<i4").tobytes())
            digest.update(content(texts))
        return digest.hexdigest()[:16]


def read_titles(data: DataSettings) -> pa.Table:
    """`item_id` and `title`; no rows without `data.items`."""
    return read_catalogue(data).titles


def catalogue_digest(data: DataSettings) -> str:
    return read_catalogue(data).digest


def read_catalogue(data: DataSettings, columns: Sequence[Column] = ()) -> Catalogue:
    """Reads `data.items`. Without `columns`, the result is the same object while the files are unchanged."""
    if data.items is None:
        return Catalogue(_TITLES.empty_table(), REJECTS.empty_table(), [], {}, [])
    listing = list_catalogue(data)
    read = _read_files if columns else _read_once
    return read(data, tuple(listing.files), tuple(listing.warnings), match_ids(data), tuple(columns))


def _read_files(
    data: DataSettings,
    files: Sequence[FileInfo],
    notes: Sequence[str],
    match: IdMatch,
    columns: Sequence[Column],
) -> Catalogue:
    titles, rejects = [_TITLES.empty_table()], [REJECTS.empty_table()]
    warnings, detected = list(notes), {}
    names: list[list[str]] = []
    for file in files:
        with open_catalogue(file, data) as table:
            for good, bad in _read(table, data.catalogue, match, columns) if table.names else ():
                titles.append(good)
                rejects.append(bad)
            warnings += table.warnings
            detected = table.detected
            used = (detected.get("item_column"), detected.get("title_column"))
            names += [[name for name in table.names if name not in used]] if table.names else []
    rows, bad = pa.concat_tables(titles, promote_options="default"), pa.concat_tables(rejects)
    if len(bad):
        note = (
            f"{len(bad):,} rows of the catalogue were rejected. The first: {BadRow(**bad[:1].to_pylist()[0])}"
        )
        if len(bad) > data.checks.max_reject_share * (len(rows) + len(bad)):
            raise InputError(f"{note}. That is more than data.checks.max_reject_share allows.")
        warnings.append(note)
    if not len(rows):
        raise InputError(f"{data.items} (data.items) lists no items.")
    items = _each_item_once(rows)
    if repeats := len(rows) - len(items):
        warnings.append(f"{repeats:,} rows of the catalogue repeat an item; its commonest title counts.")
    if len(match.log) == 1:
        warnings.append(
            f"The events' item is read from {match.log[0]!r}, whose ids the catalogue lists. "
            "Set data.source.item_column to confirm that."
        )
    shared = [name for name in names[0] if all(own.count(name) == 1 for own in names)]
    return Catalogue(items, bad, warnings, detected, shared, repeats)


_read_once = lru_cache(1)(_read_files)


def _each_item_once(rows: pa.Table) -> pa.Table:
    """An item's last row, as a correction, but with its commonest title."""
    numbered = rows.append_column("row", pa.array(np.arange(len(rows))))
    last = np.sort(numbered.group_by("item_id").aggregate([("row", "max")])["row_max"].to_numpy())
    if len(last) == len(rows):
        return rows
    items, titles = rows.take(last), commonest_titles(rows["item_id"], rows["title"])
    chosen = titles["title"].take(pc.index_in(items["item_id"], titles["item_id"]))
    return items.set_column(1, "title", chosen.fill_null(""))


def _find_columns(table: Table, settings: CatalogueSource, match: IdMatch) -> tuple[str, str | None]:
    """The id's and the title's."""
    matching = [name for name in match.catalogue if name in table.names]
    if len(matching) > 1 and any(table.sample(name) != table.sample(matching[0]) for name in matching):
        raise SchemaError(
            f"In {table.uri}, the item could be {' or '.join(map(repr, matching))}: each holds the events' "
            f"ids. Set {table.section}.item_column to one of them."
        )
    item, title = settings.item_column or next(iter(matching), None), settings.title_column
    if not table.named and title is None and (title := _title_by_content(table, item or "1")):
        item = item or "1"
        if table.detected["separator"] not in ("::", "|"):  # MovieLens has no header.
            table.warn(f"no header was found, so column {item} was read as the id and {title} as the title.")
    item = require_column(table, CATALOGUE_ITEM, item)
    require_single(table, CATALOGUE_ITEM, item)
    if title := find_column(table, TITLE, title):
        require_single(table, TITLE, title)
    else:
        table.warn("it has no title column. Set data.catalogue.title_column if one holds the titles.")
    return item, title


def _title_by_content(table: Table, item: str) -> str | None:
    """The first column of words that differ from row to row, unlike a category's."""
    samples = {name: table.sample(name) for name in table.own_names[:_TITLE_PLACES] if name != item}
    variety = {name: len(own.unique()) for name, own in samples.items() if matches(own, r"\pL").mean() >= 0.5}
    return next((name for name, count in variety.items() if 2 * count > max(variety.values())), None)


def _read(
    table: Table, settings: CatalogueSource, match: IdMatch, columns: Sequence[Column]
) -> Iterator[tuple[pa.Table, pa.Table]]:
    item, title = _find_columns(table, settings, match)
    table.detected |= {"item_column": item, "title_column": title}
    names = {column: named_column(table, column.name, column.setting) for column in columns}
    id_column = IdColumn(table, item)
    for batch in table.batches([item, title or item, *names.values()]):
        ids, faults = id_column.read(batch.columns[item])
        titles = as_text(batch.columns[title]).fill_null("") if title else pa.repeat("", len(ids))
        rows, checked = pa.table([ids, titles], schema=_TITLES), [(ids, faults)]
        for column, name in names.items():
            raw = batch.columns[name]
            values, faults = column.read(raw)
            rows = rows.append_column(column.key, values)
            faults = {f"{name}: {reason}": wrong for reason, wrong in faults.items()}
            checked.append((ids if is_list(raw.type) else as_text(raw), faults))
        good, rejects = table.sort_out(batch, checked)
        # A shop's export has a row for each further picture of a product, without its id or its title.
        fillers = is_blank(ids) & is_blank(titles) & bool(title)
        yield rows.filter(good), rejects.filter(~np.isin(rejects["line"], batch.lines[fillers]))
    id_column.warn()
