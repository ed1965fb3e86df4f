"""The events of several users, in flat arrays without padding."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

DAY = 86_400_000_000
"""One day in the unit of event times, which is microseconds."""
_COLUMN_PREFIX = "event_"
"""Tells `Sequences.columns` apart from the other columns of a shard."""
_Index = np.ndarray | slice


def day_number(day: date) -> int:
    """Days since 1970."""
    return (day - date(1970, 1, 1)).days


def as_date(day: int) -> date:
    return date(1970, 1, 1) + timedelta(days=day)


def end_of(day: date) -> int:
    """The time at which a UTC day is over."""
    return (day_number(day) + 1) * DAY


def as_of_time(last_day: date | None) -> int:
    """When the lists of a dataset with that last day are asked for; 0 for a log without times."""
    return end_of(last_day) if last_day else 0


@dataclass(frozen=True, eq=False)
class Sequences:
    """One row for each user. Row `r` holds the events `offsets[r]:offsets[r + 1]`, oldest first.

    A row can be empty. The arrays can be views of others, so nobody writes to them.
    """

    users: np.ndarray
    """User indices: int32, `[rows]`."""
    offsets: np.ndarray
    """int64, `[rows + 1]`, from 0 to the number of events."""
    items: np.ndarray
    """Item indices: int32, `[events]`."""
    times: np.ndarray
    """Microseconds since the epoch, or zeros for a log without times: int64, `[events]`."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Further numbers of each event, by name: each `[events]`. Every operation carries them along.

    A dataset has those that its log has: `types` (int16, into the fact `event_types`; -1 for none),
    `quantities` and `values` (float32; NaN for none) and `orders` (int64, a hash of the id; 0 for none).
    """

    @classmethod
    def from_arrow(cls, table: pa.Table) -> "Sequences":
        """Reads the columns `user`, `items`, `times` and `event_*` of a shard."""

        def flat(name: str) -> np.ndarray:  # Arrow's to_numpy would import pandas.
            return np.from_dlpack(table[name].combine_chunks().flatten())

        users = np.from_dlpack(table["user"].combine_chunks())
        lengths = np.from_dlpack(table["items"].combine_chunks().value_lengths())
        names = [name for name in table.column_names if name.startswith(_COLUMN_PREFIX)]
        columns = {name.removeprefix(_COLUMN_PREFIX): flat(name) for name in names}
        return cls(users, _offsets(lengths), flat("items"), flat("times"), columns)

    @classmethod
    def concatenate(cls, parts: Sequence["Sequences"]) -> "Sequences":
        """The rows of all parts, with the `columns` that every part has."""
        if len(parts) == 1:
            return parts[0]
        parts = parts or [_EMPTY]
        names = [name for name in parts[0].columns if all(name in part.columns for part in parts)]
        return cls(
            np.concatenate([part.users for part in parts]),
            _offsets(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.times for part in parts]),
            {name: np.concatenate([part.columns[name] for part in parts]) for name in names},
        )

    def to_arrow(self) -> pa.Table:
        offsets = pa.array(self.offsets, pa.int32())
        events = {"items": self.items, "times": self.times}
        events |= {_COLUMN_PREFIX + name: column for name, column in self.columns.items()}
        lists = {name: pa.ListArray.from_arrays(offsets, column) for name, column in events.items()}
        return pa.table({"user": self.users, **lists})

    def __len__(self) -> int:
        return len(self.users)

    @property
    def lengths(self) -> np.ndarray:
        """Events in each row: int64, `[rows]`."""
        return self.offsets[1:] - self.offsets[:-1]

    def slice(self, start: int, stop: int) -> "Sequences":
        """The rows `start:stop`, without a copy of their events. `stop` may lie past the end."""
        offsets = self.offsets[min(start, len(self)) : stop + 1]
        return self._select(self.users[start:stop], offsets - offsets[0], np.s_[offsets[0] : offsets[-1]])

    def take(self, indices: np.ndarray | Sequence[int]) -> "Sequences":
        """The rows with these numbers, in this order."""
        rows = np.asarray(indices, dtype=np.int64)
        return self._gather(self.users[rows], self.offsets[:-1][rows], self.lengths[rows])

    def first(self, n: int | np.ndarray) -> "Sequences":
        """The oldest `n` events of each row, at most. `n` is one number, or one for each row."""
        return self._gather(self.users, self.offsets[:-1], np.minimum(self.lengths, n))

    def last(self, n: int | np.ndarray) -> "Sequences":
        """The latest `n` events of each row, at most. `n` is one number, or one for each row."""
        lengths = np.minimum(self.lengths, n)
        return self._gather(self.users, self.offsets[1:] - lengths, lengths)

    def spans(self, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> "Sequences":
        """The events `start:stop` of each of these rows. A stop may lie past its row's end."""
        lengths = np.minimum(stops, self.lengths[rows]) - starts
        return self._gather(self.users[rows], self.offsets[rows] + starts, lengths)

    def where(self, keep: np.ndarray) -> "Sequences":
        """The events marked in `keep` (bool, `[events]`). Every row stays, even if it is left empty."""
        kept = np.flatnonzero(keep)
        return self._select(self.users, kept.searchsorted(self.offsets), kept)

    def distinct(self) -> "Sequences":
        """The first event on each item of each row. No item may be negative."""
        rows, first = np.arange(len(self)).repeat(self.lengths), np.zeros(len(self.items), dtype=bool)
        first[np.unique(rows << 32 | self.items, return_index=True)[1]] = True
        return self.where(first)

    def is_of_type(self, types: Collection[int] | None) -> np.ndarray:
        """Marks the events of these types, or all of them."""
        return (
            np.ones(len(self.items), bool) if types is None else np.isin(self.columns["types"], list(types))
        )

    def renumber(self, numbers: np.ndarray) -> "Sequences":
        """The same events, with `numbers[item]` for each item."""
        return replace(self, items=numbers[self.items])

    def occupied(self) -> "Sequences":
        """The rows that have events, without a copy of those."""
        rows = np.flatnonzero(self.lengths)
        return replace(self, users=self.users[rows], offsets=np.append(self.offsets[rows], len(self.items)))

    def count(self, marked: np.ndarray) -> np.ndarray:
        """How many events of each row are `marked` (bool, `[events]`): int64, `[rows]`."""
        return np.diff(np.flatnonzero(marked).searchsorted(self.offsets))

    def _gather(self, users: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> "Sequences":
        offsets = _offsets(lengths)
        events = np.repeat(starts - offsets[:-1], lengths)
        events += np.arange(len(events))
        return self._select(users, offsets, events)

    def _select(self, users: np.ndarray, offsets: np.ndarray, events: _Index) -> "Sequences":
        columns = {name: column[events] for name, column in self.columns.items()}
        return Sequences(users, offsets, self.items[events], self.times[events], columns)


def _offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


_EMPTY = Sequences(np.zeros(0, np.int32), np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int64))
