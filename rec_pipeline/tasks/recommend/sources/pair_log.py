"""The log on the local disk, where each event has the totals of its user and item up to it.

What a user had of an item by any cut is then one row, the last before that cut, so the log is grouped once.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.tasks.recommend.sources.pairs import begins, stable_order

NEVER = 2**62
"""A time after all others. Its negative is before all others."""
_CHUNK_EVENTS = 2**18


class Had:
    """Chosen events, each with the columns of `Past`'s `had` as they were after it.

    A column is read when it is first asked for. `last_target` is `-NEVER` where there is none.
    """

    def __init__(self, events: pa.RecordBatch, chosen: np.ndarray, numbers: np.ndarray) -> None:
        self._events, self.names = events, events.column_names
        self._rows, self._numbers, self._columns = np.flatnonzero(chosen), numbers, dict[str, np.ndarray]()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._columns:
            values = _array(self._events, name).take(self._rows)
            self._columns[name] = self._numbers.take(values) if name == "item" else values
        return self._columns[name]


class PairLog:
    """Arrow files of whole users, each sorted by item. A reader has only a few in memory."""

    def __init__(
        self, folder: Path, histories: Iterable[Sequences], items: int, target_types: Collection[int] | None
    ) -> None:
        """`histories` number their items below `items`. Without `target_types`, all events are targets."""
        self.folder, self.paths, self.columns = folder, list[Path](), list[str]()
        self._item_starts, self._type_starts = np.full(items, NEVER), np.full(2**15 + 1, NEVER)
        for events in prefetched(partial(_with_totals, target_types), _chunks(histories), 2):
            np.minimum.at(self._item_starts, events["item"], events["first"])
            if "type" in events:
                np.minimum.at(self._type_starts, events["type"], events["last"])
            batch, self.columns = pa.record_batch(events), list(events)
            self.paths.append(folder / f"{len(self.paths)}.arrow")
            with pa.ipc.new_file(self.paths[-1], batch.schema) as writer:
                writer.write(batch)

    def items_before(self, time: int) -> np.ndarray:
        """Marks those that have an event by then."""
        return self._item_starts < time

    def types_before(self, time: int) -> int:
        """How many types of event have appeared by then. They are numbered by first appearance."""
        return int(np.flatnonzero(self._type_starts[:-1] < time).max(initial=-1)) + 1

    def had(self, time: int, numbers: np.ndarray) -> Iterator[Had]:
        """With `numbers[item]` for each item."""
        for events in self._files():
            yield Had(events, (_array(events, "last") < time) & (_array(events, "next") >= time), numbers)

    def targets(self, start: int, stop: int, numbers: np.ndarray) -> Iterator[Had]:
        """All target events between these times, repeats included."""
        for events in self._files():
            times = _array(events, "last")
            is_target = events["is_target"].to_numpy(zero_copy_only=False)
            yield Had(events, (times >= start) & (times < stop) & is_target, numbers)

    def _files(self) -> Iterator[pa.RecordBatch]:
        return (pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0) for path in self.paths)


def _array(events: pa.RecordBatch, name: str) -> np.ndarray:
    return np.from_dlpack(events[name])


def _chunks(histories: Iterable[Sequences]) -> Iterator[Sequences]:
    waiting: list[Sequences] = []
    for rows in histories:
        if sum(len(own.items) for own in waiting) >= _CHUNK_EVENTS:
            yield Sequences.concatenate(waiting)
            waiting = []
        waiting.append(rows)
    yield Sequences.concatenate(waiting)


def _with_totals(target_types: Collection[int] | None, rows: Sequences) -> dict[str, np.ndarray]:
    """`last` is the event's own time, and `next` that of its user's next event on the item."""
    order = stable_order(rows.items)
    users, items, times = rows.users.repeat(rows.lengths)[order], rows.items[order], rows.times[order]
    places, is_first = np.arange(len(order)), begins(users) | begins(items)
    starts = np.maximum.accumulate(places * is_first)
    days = (is_first | begins(times // DAY)).cumsum()
    is_target = rows.is_of_type(target_types)[order]
    targets = np.maximum.accumulate(np.where(is_target, places, -1))
    found = {
        "user": users.astype(np.int32),
        "item": items.astype(np.int32),
        "first": times[starts],
        "last": times,
        "next": np.where(np.roll(is_first, -1), NEVER, np.roll(times, -1)),
        "days": (days - days[starts] + 1).astype(np.int32),
        "events": (places - starts + 1).astype(np.int32),
        "last_target": np.where(targets >= starts, times[targets], -NEVER),
        "is_target": is_target,
    }
    extras = {"value": "values", "orders": "orders", "type": "types"}
    found |= {name: rows.columns[own][order] for name, own in extras.items() if own in rows.columns}
    if "orders" in found:
        none = np.iinfo(np.int64).max
        orders = np.where((found["days"] == 1) & (found["orders"] != 0), found["orders"], none)
        least = np.minimum.reduceat(orders, is_first.nonzero()[0])[is_first.cumsum() - 1]
        found["first_order"] = np.where(least == none, 0, least)
    return found
