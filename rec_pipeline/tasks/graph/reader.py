"""The edges of one source file: a table of edges, or an event log as a graph of users and items."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.graph import EdgeSettings
from rec_pipeline.config.split import Split
from rec_pipeline.data.event_columns import event_names
from rec_pipeline.data.event_file import SECTION, EventBatch, EventFile
from rec_pipeline.data.reading.columns import Role, SchemaError, named_column, recognizer
from rec_pipeline.data.reading.ids import IdColumn
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.sql import Where
from rec_pipeline.data.reading.table import Batch, Table
from rec_pipeline.data.reading.values import as_text
from rec_pipeline.data.records.reader import RecordReader, Stamps
from rec_pipeline.data.summary import Summary, guest_rows
from rec_pipeline.data.time_columns import ends_with_time
from rec_pipeline.data.users import UserColumns
from rec_pipeline.errors import InputError

COLUMNS = ("source", "relation", "destination", "source_type", "destination_type")
USER, ITEM, NODE = "user", "item", "node"
EDGE_USERS = UserColumns(
    node_columns={"source": "source_type", "destination": "destination_type"}
    | dict.fromkeys(["node_id", "neighbour_id"], "node_type"),
    node_types=(USER, NODE),
)
"""A user is a node of the type `user`, or of no stated type."""

_FROM, _TO, _NODE = (
    "(source|src|head|subject|from|lhs)",
    "(destination|dst|dest|tail|object|target|to|rhs)",
    "(node|entity)?",
)
_ROLES = (
    Role("source", (f"{_FROM}{_NODE}(id)?",)),
    Role("relation", ("(relation|rel|relationship|predicate|edge)(type|name|id)?",)),
    Role("destination", (f"{_TO}{_NODE}(id)?",)),
    Role("source_type", (f"{_FROM}{_NODE}(type|kind)",)),
    Role("destination_type", (f"{_TO}{_NODE}(type|kind)",)),
)


class EdgeReader(RecordReader):
    def __init__(self, data: DataSettings, split: Split, edges: EdgeSettings) -> None:
        super().__init__(data, split)
        self.edges, self.counted = edges, {"sources": "source", "destinations": "destination"}
        self.user_columns = EDGE_USERS

    def settings(self, uri: str) -> dict[str, Any]:
        return super().settings(uri) | {"edges": self.edges.model_dump(mode="json")}

    def open(self, uri: str) -> "_EdgeFile":
        return _EdgeFile(uri, self)


class _EdgeFile:
    def __init__(self, uri: str, reader: EdgeReader) -> None:
        self._uri, self._reader, self._data = uri, reader, reader.data
        self._chosen = {role: getattr(reader.edges, f"{role.name}_column") for role in _ROLES}
        self.summary = Summary()

    def read(self) -> Iterator[EventBatch]:
        with open_table(self._uri, self._data.source, SECTION, recognizer(self._chosen)) as table:
            self._reader.headers.name_columns(table)
            if names := self._find_columns(table):
                yield from self._of_table(table, names)
                self.summary.describe(table)
                return
        events = _EventsAsEdges(self._uri, self._reader)
        self.summary = events.summary
        try:
            yield from events.read()
        except SchemaError as error:
            hint = "For a table of edges, set edges.source_column and edges.destination_column."
            raise SchemaError(f"{error} {hint}") from None

    def _find_columns(self, table: Table) -> dict[str, str] | None:
        """The table's column for each role, or `None` if the table is an event log."""
        if not table.names or self._data.source.user_column or self._data.source.item_column:
            return None
        found = {
            role.name: named_column(table, chosen, f"edges.{role.name}_column") if chosen else name
            for role, chosen in self._chosen.items()
            if (name := chosen or next(iter(role.candidates(table)), None))
        }
        if {"source", "destination"} <= found.keys():
            if lists := [name for name in found.values() if table.holds_lists(name)]:
                raise SchemaError(f"In {table.uri}, {lists[0]!r} holds lists, where a row has one edge.")
            return found
        if any(self._chosen.values()):
            raise SchemaError(f"For {table.uri}, set both edges.source_column and edges.destination_column.")
        if table.named or len(table.own_names) not in (2, 3) or ends_with_time(table):
            return None
        first_row = [value for name in table.own_names for value in table.sample(name)[:1].to_pylist()]
        if all(map(event_names(self._data.source), first_row[:2])):
            return None
        roles = COLUMNS[:3] if len(table.own_names) == 3 else ("source", "destination")
        return dict(zip(roles, table.own_names, strict=True))

    def _of_table(self, table: Table, names: dict[str, str]) -> Iterator[EventBatch]:
        if self._data.min_rating is not None:
            raise InputError(f"{table.uri} is a table of edges, to which data.min_rating does not apply.")
        stamps = Stamps(table, self._data, self._reader.part_of(self._uri))
        ids = {role: IdColumn(table, name, self._data.source.missing_ids) for role, name in names.items()}
        where = Where(table, self._data)
        for batch in table.batches([*names.values(), *stamps.names, *where.inputs]):
            batch = self._wanted(batch, names.get("relation"), where)
            read = {role: column.read(batch.columns[names[role]]) for role, column in ids.items()}
            stamped, checked = stamps.read(batch)
            good, rejects = table.sort_out(batch, [*read.values(), *checked])
            columns = {role: values for role, (values, _) in read.items()}
            columns.setdefault("relation", pa.repeat("edge", len(good)))
            rows = pa.record_batch(_typed(columns, self._reader.edges, (NODE, NODE)) | stamped).filter(good)
            self.summary.add_events(rows, self._reader.timed)
            self.summary.add_rejects(rejects)
            yield EventBatch(rows, rejects, batch.share_read)
        for column in ids.values():
            column.warn()

    def _wanted(self, batch: Batch, name: str | None, where: Where) -> Batch:
        relations = as_text(batch.columns[name]) if name else pa.repeat("edge", len(batch.lines))
        wanted = self.summary.count_types(relations, self._data.event_types) & where.marks(batch)
        self.summary.filtered += int((~wanted).sum())
        return batch if wanted.all() else batch.take(np.flatnonzero(wanted))


class _EventsAsEdges(EventFile):
    """An event's type, if it has one, is its edge's relation. A guest's event has no node to start from."""

    def __init__(self, uri: str, reader: EdgeReader) -> None:
        super().__init__(uri, reader.data, reader.headers)
        self._edges, self._part = reader.edges, reader.part_of(uri)

    def arrange(self, events: pa.RecordBatch) -> pa.RecordBatch:
        guests = guest_rows(events)
        self.summary.filtered += int(guests.sum())
        events = events.filter(~guests)
        types = events["types"] if "types" in events.column_names else pa.nulls(len(events), pa.string())
        relations = types.fill_null("event")
        columns = {"source": events["user_id"], "relation": relations, "destination": events["item_id"]}
        stamped = {"time": events["time"], "part": np.full(len(events), self._part, np.int8)}
        return pa.record_batch(_typed(columns, self._edges, (USER, ITEM)) | stamped)


def _typed(
    columns: dict[str, pa.Array], edges: EdgeSettings, default: tuple[str, str]
) -> dict[str, pa.Array]:
    which = pc.index_in(columns["relation"], pa.array(list(edges.types), pa.string())).fill_null(
        len(edges.types)
    )
    for side, role in enumerate(COLUMNS[3:]):
        if role not in columns:
            columns[role] = pa.array([types[side] for types in (*edges.types.values(), default)]).take(which)
    return {role: columns[role] for role in COLUMNS}
