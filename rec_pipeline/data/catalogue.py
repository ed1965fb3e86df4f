"""The item catalogue, which gives items their titles and features."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import CatalogueSource
from rec_pipeline.data.reading.columns import (
    find_column,
    named_column,
    recognizer,
    require_column,
    require_single,
)
from rec_pipeline.data.reading.ids import IdColumn
from rec_pipeline.data.reading.listing import list_tables
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.table import REJECTS, Faults, Table, content, is_list, matches
from rec_pipeline.data.reading.values import as_text
from rec_pipeline.data.roles import CATALOGUE_ITEM, TITLE
from rec_pipeline.data.summary import BadRow
from rec_pipeline.errors import InputError

_TITLES = pa.schema({"item_id": pa.string(), "title": pa.string()})


@dataclass(frozen=True)
class Column:
    """A catalogue column that a setting names, and the conversion of its values to one type."""

    name: str
    setting: str
    read: Callable[[pa.Array], tuple[pa.Array, Faults]]

    @property
    def key(self) -> str:
        return f"{self.setting}: {self.name}"


@dataclass(frozen=True)
class Catalogue:
    rows: pa.Table
    """`item_id`, `title` and each `Column.key`: every item once, in file order. A missing title is empty."""
    rejects: pa.Table
    warnings: list[str]
    detected: dict[str, object]
    """The values of `data.catalogue` that the last file was read with."""
    other_columns: list[str]
    """Those that every file has, besides the id and the title."""

    @property
    def titles(self) -> pa.Table:
        return self.rows.select(_TITLES.names)


def read_titles(data: DataSettings) -> pa.Table:
    """`item_id` and `title`; no rows without `data.items`."""
    return read_catalogue(data).titles


def catalogue_digest(data: DataSettings) -> str:
    """A hash of the ids and titles alone, wherever and however they are stored."""
    digest = hashlib.sha256()
    for column in read_titles(data).sort_by("item_id").columns:
        texts = column.combine_chunks()
        digest.update(pc.binary_length(texts).to_numpy().astype("<i4").tobytes())
        digest.update(content(texts))
    return digest.hexdigest()[:16]


def read_catalogue(data: DataSettings, columns: Sequence[Column] = ()) -> Catalogue:
    """Reads `data.items`. If an item is listed twice, its last row counts, as a correction."""
    titles, rejects = [_TITLES.empty_table()], [REJECTS.empty_table()]
    if data.items is None:
        return Catalogue(titles[0], rejects[0], [], {}, [])
    settings = data.catalogue
    others = [uri for uri in (data.events, *data.other_paths) if uri]
    listing = list_tables(data.items, "data.items", recbole_suffix=".item", others=others)
    warnings, detected = list(listing.warnings), {}
    names: list[list[str]] = []
    known = recognizer({CATALOGUE_ITEM: settings.item_column, TITLE: settings.title_column})
    for file in listing.files:
        with open_table(file.uri, settings, "data.catalogue", known) as table:
            for good, bad in _read(table, settings, columns) if table.names else ():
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
    numbered = rows.append_column("row", pa.array(np.arange(len(rows))))
    last = np.sort(numbered.group_by("item_id").aggregate([("row", "max")])["row_max"].to_numpy())
    if repeats := len(rows) - len(last):
        warnings.append(f"{repeats:,} rows of the catalogue repeat an item; the last title counts.")
    shared = [name for name in names[0] if all(own.count(name) == 1 for own in names)]
    return Catalogue(rows.take(last), bad, warnings, detected, shared)


def _read(
    table: Table, settings: CatalogueSource, columns: Sequence[Column]
) -> Iterator[tuple[pa.Table, pa.Table]]:
    item, title = settings.item_column, settings.title_column
    # MovieLens has no header, and the title second.
    by_position = not table.named and item is None and title is None and len(table.own_names) > 1
    if by_position and matches(table.sample("2"), r"\pL").mean() >= 0.5:
        item, title = "1", "2"
        if table.detected["separator"] not in ("::", "|"):
            table.warn(
                "no header was found, so the first column was read as the id and the second as the title."
            )
    item = require_column(table, CATALOGUE_ITEM, item)
    require_single(table, CATALOGUE_ITEM, item)
    if title := find_column(table, TITLE, title):
        require_single(table, TITLE, title)
    else:
        table.warn("it has no title column. Set data.catalogue.title_column if one holds the titles.")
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
        yield rows.filter(good), rejects
    id_column.warn()
