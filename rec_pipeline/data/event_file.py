"""The events of one source file. Every row becomes an event, is filtered or left out, or is rejected."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import EventSource
from rec_pipeline.data.event_columns import event_names, find_with_items
from rec_pipeline.data.event_extras import read_extras
from rec_pipeline.data.gaps import Gaps
from rec_pipeline.data.order_lines import OrderLines
from rec_pipeline.data.reading.ids import IdColumn
from rec_pipeline.data.reading.lists import one_row_each
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.parts import PartHeaders
from rec_pipeline.data.reading.placeholders import NO_USER, NO_VALUE, Placeholders
from rec_pipeline.data.reading.sql import Where
from rec_pipeline.data.reading.table import Batch, Table, flags
from rec_pipeline.data.reading.times import TimeColumn
from rec_pipeline.data.reading.values import as_numbers, as_text, is_blank
from rec_pipeline.data.summary import Summary

SECTION = "data.source"


@dataclass(frozen=True)
class EventBatch:
    events: pa.RecordBatch
    """`user_id`, `item_id` and `time` (microseconds since 1970, UTC; 0 in an untimed log), in file order.

    A guest's `user_id` is null. The columns of `read_extras` follow, where the file has them.
    Impressions and edges have other columns beside their `time`.
    """
    rejects: pa.Table
    share_read: float


def open_log(uri: str, source: EventSource) -> AbstractContextManager[Table]:
    return open_table(uri, source, SECTION, event_names(source))


class EventFile:
    def __init__(self, uri: str, data: DataSettings, headers: PartHeaders | None = None) -> None:
        self._uri, self._data, self._headers = uri, data, headers
        self.summary = Summary()
        """Complete once `read` has come to its end."""

    def read(self) -> Iterator[EventBatch]:
        source = self._data.source
        with open_log(self._uri, source) as table:
            if self._headers:
                self._headers.name_columns(table)
            if table.names:
                for batch in _Converter(table, self._data, self.summary).batches():
                    batch = replace(batch, events=self.arrange(batch.events))
                    self.summary.add_events(batch.events, timed=source.order == "time")
                    self.summary.add_rejects(batch.rejects)
                    yield batch
            self.summary.describe(table)

    def arrange(self, events: pa.RecordBatch) -> pa.RecordBatch:
        """The rows to store for these events."""
        return events


class _Converter:
    def __init__(self, table: Table, data: DataSettings, summary: Summary) -> None:
        self._table, self._data, self._summary = table, data, summary
        columns, items = find_with_items(table, data)
        self._columns, self._where = columns, Where(table, data, items.is_beside)
        self._spread = {*columns.names, *filter(items.is_beside, self._where.inputs)}
        source = data.source
        self._guest_ids = Placeholders(table, columns.user, NO_USER, source.guest_ids)
        self._no_items = Placeholders(table, columns.item, NO_VALUE, source.missing_ids)
        self._users = IdColumn(table, columns.user, source.missing_ids, self._guest_ids)
        self._items = IdColumn(table, columns.item, source.missing_ids, self._no_items)
        self._gaps = Gaps(in_lists=table.holds_lists(columns.item))
        self._times = None
        if columns.timestamp:
            self._times = TimeColumn(
                table, columns.timestamp, columns.clock, source.timestamp_format, source.timezone
            )

    def batches(self) -> Iterator[EventBatch]:
        columns = self._columns
        of_order = [name for name in (columns.user, columns.timestamp, columns.clock) if name]
        lines = OrderLines(columns.order, of_order) if columns.order else None
        for batch in self._table.batches([*columns.names, *self._where.inputs]):
            batch = one_row_each(batch, columns.item, self._spread)
            yield self._convert(self._filter(lines.filled(batch) if lines else batch))
        self._describe()

    def _describe(self) -> None:
        table, columns = self._table, self._columns
        self._users.warn()
        self._items.warn()
        table.detected |= {f"{role}_column": name for role, name in asdict(columns).items()}
        table.detected["timestamp_format"] = self._times and self._times.format
        source = self._data.source
        if source.guest_ids is None and (guests := sorted(self._guest_ids.found)):
            table.detected["guest_ids"] = ",".join(guests)
            table.warn(
                f"{guests[0]!r} in {columns.user} has far more rows than any user, and was read as a guest. "
                f"Set {SECTION}.guest_ids to confirm that, or to [] if it is a user."
            )
        elif source.guest_ids is None and (busiest := self._guest_ids.far_ahead()):
            table.warn(
                f"{busiest!r} in {columns.user} has far more rows than any other user. If it stands for "
                f"guests, list it in {SECTION}.guest_ids; if not, set that to []."
            )
        if source.missing_ids is None and (words := sorted(self._no_items.found)):
            table.warn(
                f"{words[0]!r} in {columns.item} has far more rows than any item, and was read as no item. "
                f"Set {SECTION}.missing_ids to confirm that, or to [] if it is an item."
            )

    def _filter(self, batch: Batch) -> Batch:
        """Filters before validation: rows that are not wanted often have no item."""
        wanted = self._where.marks(batch)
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

    def _convert(self, batch: Batch) -> EventBatch:
        extras = read_extras(batch, self._columns, self._data.source.missing_ids or ())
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
            unreadable = _is_unreadable(values, as_numbers(values))
            checked.append((values, {f"the value in column {name} is no number": unreadable}))
        no_user, no_item = user_faults[self._users.absent], item_faults[self._items.absent]
        guests, itemless = self._gaps.ordinary(no_user, no_item, times, extras)
        guests = guests | self._guest_ids.marks(users)
        user_faults[self._users.absent] = no_user & ~guests & ~itemless
        item_faults[self._items.absent] = no_item & ~itemless
        good, rejects = self._table.sort_out(batch, checked)
        self._summary.add_itemless(times[good & itemless])
        good &= ~itemless
        if "quantities" in extras and not self._data.keep_returns:
            returns = good & flags(pc.less(extras["quantities"], 0))
            self._summary.returns += int(returns.sum())
            good &= ~returns
        users = pc.if_else(guests, None, users) if guests.any() else users
        events = pa.record_batch({"user_id": users, "item_id": items, "time": times, **extras})
        return EventBatch(events if good.all() else events.filter(good), rejects, batch.share_read)


def _is_unreadable(values: pa.Array, numbers: np.ndarray) -> np.ndarray:
    missing = np.isnan(numbers)
    return missing & ~is_blank(as_text(values)) if missing.any() else missing
