"""The events of one source file. Every row becomes an event, is filtered out or is rejected with a reason."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.event_columns import event_names, find_event_columns
from rec_pipeline.data.event_extras import read_extras
from rec_pipeline.data.reading.ids import IdColumn
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.table import Batch, Table, is_list
from rec_pipeline.data.reading.times import TimeColumn
from rec_pipeline.data.reading.typed import lengths_of
from rec_pipeline.data.reading.values import as_numbers, as_text, is_blank
from rec_pipeline.data.summary import Summary

SECTION = "data.source"


@dataclass(frozen=True)
class EventBatch:
    events: pa.RecordBatch
    """`user_id`, `item_id` and `time` (microseconds since 1970, UTC; 0 in an untimed log), in file order.

    The columns of `read_extras` follow, where the file has them.
    Impressions and edges have other columns beside their `time`.
    """
    rejects: pa.Table
    share_read: float


class EventFile:
    def __init__(self, uri: str, data: DataSettings) -> None:
        self._uri, self._data = uri, data
        self.summary = Summary()
        """Complete once `read` has come to its end."""

    def read(self) -> Iterator[EventBatch]:
        source = self._data.source
        with open_table(self._uri, source, SECTION, event_names(source)) as table:
            if table.names:
                converter = _Converter(table, self._data, self.summary)
                for batch in converter.batches(self.arrange):
                    self.summary.add_events(batch.events, timed=source.order == "time")
                    self.summary.add_rejects(batch.rejects)
                    yield batch
            self.summary.describe(table)

    def arrange(self, events: pa.RecordBatch) -> pa.RecordBatch:
        """The rows to store for these events, one for each."""
        return events


class _Converter:
    def __init__(self, table: Table, data: DataSettings, summary: Summary) -> None:
        self._table, self._data, self._summary = table, data, summary
        self._columns = columns = find_event_columns(table, data)
        source = data.source
        self._users = IdColumn(table, columns.user, source.missing_ids)
        self._items = IdColumn(table, columns.item, source.missing_ids)
        self._times = None
        if columns.timestamp:
            self._times = TimeColumn(
                table, columns.timestamp, columns.clock, source.timestamp_format, source.timezone
            )

    def batches(self, arrange: Callable[[pa.RecordBatch], pa.RecordBatch]) -> Iterator[EventBatch]:
        for batch in self._table.batches(self._columns.names):
            batch = self._filter(_one_item_a_row(batch, self._columns.item))
            events, good, rejects = self._convert(batch)
            rows = arrange(events)
            yield EventBatch(rows if good.all() else rows.filter(good), rejects, batch.share_read)
        self._users.warn()
        self._items.warn()
        self._table.detected |= {f"{role}_column": name for role, name in asdict(self._columns).items()}
        self._table.detected["timestamp_format"] = self._times and self._times.format

    def _filter(self, batch: Batch) -> Batch:
        """Filters by type and rating before validation: rows of other types often have no item."""
        wanted = np.ones(len(batch.lines), bool)
        if self._columns.type:
            wanted &= self._summary.count_types(
                as_text(batch.columns[self._columns.type]), self._data.event_types
            )
        if self._columns.rating:
            values = batch.columns[self._columns.rating]
            ratings = as_numbers(values)
            # No rating is too low a rating. One that cannot be read stays in, to be rejected.
            wanted &= (ratings >= self._data.min_rating) | _is_unreadable(values, ratings)
        self._summary.filtered += int((~wanted).sum())
        return batch if wanted.all() else batch.take(np.flatnonzero(wanted))

    def _convert(self, batch: Batch) -> tuple[pa.RecordBatch, np.ndarray, pa.Table]:
        """All rows as events, which of them are good, and the rejects."""
        users, user_faults = self._users.read(batch.columns[self._columns.user])
        items, item_faults = self._items.read(batch.columns[self._columns.item])
        checked = [(users, user_faults), (items, item_faults)]
        times = np.zeros(len(batch.lines), np.int64)
        if self._times:
            values = self._times.values(batch)
            times, time_faults = self._times.read(values)
            checked.append((values, time_faults))
        if name := self._columns.rating:
            values = batch.columns[name]
            checked.append((values, {f"{name} is no number": _is_unreadable(values, as_numbers(values))}))
        extras = read_extras(batch, self._columns, self._data.source.missing_ids)
        events = pa.record_batch({"user_id": users, "item_id": items, "time": times, **extras})
        return events, *self._table.sort_out(batch, checked)


def _is_unreadable(values: pa.Array, numbers: np.ndarray) -> np.ndarray:
    missing = np.isnan(numbers)
    return missing & ~is_blank(as_text(values)) if missing.any() else missing


def _one_item_a_row(batch: Batch, item: str) -> Batch:
    """A row with a list of items, such as a basket, is an event for each. An empty list is a missing item.

    Other lists, such as prices, give each item its element, or null where the two lists differ in length.
    """
    lists = batch.columns[item]
    if not is_list(lists.type):
        return batch
    lengths = lengths_of(lists)
    rows = np.repeat(np.arange(len(lists)), np.maximum(lengths, 1))
    places = np.arange(len(rows)) - rows.searchsorted(rows)

    def spread(column: pa.Array) -> pa.Array:
        if not is_list(column.type):
            return column.take(rows)
        own = lengths_of(column)
        absent = (own != lengths) | (own == 0)
        return column.flatten().take(pa.array((own.cumsum() - own)[rows] + places, mask=absent[rows]))

    columns = {name: spread(column) for name, column in batch.columns.items()}
    return Batch(columns, batch.lines[rows], batch.share_read, batch.rejects)
