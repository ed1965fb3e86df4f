"""What reading one source file, or several, has found."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from rec_pipeline.data.active_days import first_active_day
from rec_pipeline.data.day_hashes import DayHashes
from rec_pipeline.data.hashing import hash_rows
from rec_pipeline.data.reading.table import Table, flags
from rec_pipeline.data.sequences import DAY, as_date
from rec_pipeline.data.users import UserSet
from rec_pipeline.storage.facts import Facts

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EXAMPLES = 5
_WARNINGS = 20
_TYPES = 20
_QUOTATION = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1""")


class BadRow(BaseModel):
    file: str
    line: int
    reason: str
    text: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}" + (f" ({self.text!r})" if self.text else "")


class Summary(Facts):
    """The facts of a `source`. Those of `events` extend them."""

    files: int = 1
    events: int = 0
    """Those of users, as are `first` and `last`."""
    rejected: int = 0
    filtered: int = 0
    repeated: int = 0
    """Rows that an earlier file had already delivered. They are not among the `events`."""
    guest_days: dict[int, int] = {}
    """Guests' events by day number. They are stored and hashed with the users'."""
    itemless_days: dict[int, int] = {}
    """Ordinary rows without an item, such as page views, by day number."""
    returns: int = 0
    first: datetime | None = None
    last: datetime | None = None
    warnings: list[str] = []
    bad_rows: list[BadRow] = []
    """The first few rejects."""
    detected: dict[str, list[Any]] = {}
    """For each setting of `data.source`, the values that the files were read with."""
    columns: list[str] = []
    """The names of all columns, used or not."""
    types: dict[str, int] = {}
    """Rows by type of event, before any filter: the commonest types, and those asked for."""
    hashes: DayHashes = Field(default_factory=DayHashes)

    @property
    def first_day(self) -> date | None:
        """Not counting stray dates; none for a log without times."""
        return as_date(first_active_day(self.daily_events())) if self.first else None

    @property
    def left_out(self) -> dict[str, int]:
        """Ordinary rows that are no user's events, by the reasons that apply."""
        guests, itemless = sum(self.guest_days.values()), sum(self.itemless_days.values())
        counts = {"guests": guests, "no_item": itemless, "returns": self.returns}
        return {reason: count for reason, count in counts.items() if count}

    def daily_events(self, until: int | None = None) -> dict[int, int]:
        """Users' events by day number, oldest first, up to and including the day `until`."""
        return dict(Counter(self.hashes.counts(until)) - Counter(self.guest_days))

    def add_events(self, events: pa.RecordBatch, timed: bool) -> None:
        times = events["time"].to_numpy()
        self.hashes.add(times, hash_rows(events))
        if (guests := guest_rows(events)).any():
            self.guest_days = _added(self.guest_days, _by_day(times[guests]))
            times = times[~guests]
        self.events += len(times)
        if timed and len(times):
            self._cover(*(EPOCH + timedelta(microseconds=int(time)) for time in (times.min(), times.max())))

    def add_itemless(self, times: np.ndarray) -> None:
        self.itemless_days = _added(self.itemless_days, _by_day(times))

    def drop_repeats(self, day: int, rest: DayHashes, guests: int = 0) -> None:
        """Leaves only the `rest` of that day's events, among which are that many of `guests`."""
        dropped = self.hashes.days.pop(day)[0] - sum(rest.counts().values())
        self.hashes.extend(rest)
        self.events -= dropped - (self.guest_days.pop(day, 0) - guests)
        self.repeated += dropped
        if guests:
            self.guest_days[day] = guests

    def with_events_of(self, kept: "Summary") -> "Summary":
        """A copy with only the events of `kept`. The others count as filtered."""
        changes = {name: getattr(kept, name) for name in ("events", "first", "last", "hashes")}
        return self.model_copy(update=changes | {"filtered": self.filtered + self.events - kept.events})

    def redacted(self, users: UserSet) -> "Summary":
        """Without the quotations from the file that name one of the users."""
        warnings = [
            _QUOTATION.sub(lambda one: "'…'" if users.mentioned_in(one[0]) else one[0], warning)
            for warning in self.warnings
        ]
        rows = [
            row.model_copy(update={"text": ""}) if users.mentioned_in(row.text) else row
            for row in self.bad_rows
        ]
        return self.model_copy(update={"warnings": warnings, "bad_rows": rows})

    def add_rejects(self, rejects: pa.Table) -> None:
        self.rejected += len(rejects)
        self.bad_rows += [BadRow(**row) for row in rejects[: _EXAMPLES - len(self.bad_rows)].to_pylist()]

    def describe(self, table: Table) -> None:
        """Records the table's detected settings, columns and warnings, after it has been read."""
        if table.names:
            self.detected = {key: [value] for key, value in table.detected.items() if value is not None}
        else:
            table.warn("the file is empty.")
        self.columns, self.warnings = table.names, table.warnings

    def count_types(self, types: pa.StringArray, wanted: Sequence[str] | None) -> np.ndarray:
        """Counts the types, and marks the rows with a `wanted` one in any letter case; by default all."""
        encoded = types.fill_null("").dictionary_encode()
        names, codes = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary)), encoded.indices.to_numpy()
        asked = [name.lower() for name in wanted or ()]
        self._add_types(names, np.bincount(codes, minlength=len(names)), asked)
        return flags(pc.is_in(names, pa.array(asked)))[codes] if asked else np.ones(len(codes), bool)

    def _add_types(self, names: pa.StringArray, counts: np.ndarray, asked: list[str]) -> None:
        rows = np.union1d(
            np.argsort(-counts)[:_TYPES], np.flatnonzero(pc.is_in(names, pa.array(asked, pa.string())))
        )
        for name, count in zip(names.take(rows).to_pylist(), counts[rows].tolist(), strict=True):
            if name in self.types or name in asked or len(self.types) < _TYPES:
                self.types[name] = self.types.get(name, 0) + count

    def _cover(self, *times: datetime | None) -> None:
        known = [time for time in (self.first, self.last, *times) if time]
        self.first, self.last = min(known, default=None), max(known, default=None)

    @classmethod
    def of_all(cls, parts: Iterable["Summary"], warnings: list[str]) -> "Summary":
        """The summary of files that follow one another."""
        total = cls(files=0, warnings=list(warnings))
        guests, itemless = Counter[int](), Counter[int]()
        for part in parts:
            total.files += part.files
            total.events += part.events
            total.rejected += part.rejected
            total.filtered += part.filtered
            total.repeated += part.repeated
            total.returns += part.returns
            guests.update(part.guest_days)
            itemless.update(part.itemless_days)
            total._cover(part.first, part.last)
            total.warnings += part.warnings
            total.bad_rows = (total.bad_rows + part.bad_rows)[:_EXAMPLES]
            total.columns = list(dict.fromkeys(total.columns + part.columns))
            total.types = dict((Counter(total.types) + Counter(part.types)).most_common())
            total.hashes.extend(part.hashes)
            for setting, values in part.detected.items():
                total.detected[setting] = list(dict.fromkeys(total.detected.get(setting, []) + values))
        total.guest_days, total.itemless_days = dict(guests), dict(itemless)
        if (more := len(total.warnings) - _WARNINGS) > 0:
            total.warnings[_WARNINGS:] = [f"There are {more:,} more warnings."]
        return total


def guest_rows(events: pa.RecordBatch) -> np.ndarray:
    """Marks the events without a user. Impressions and edges have none."""
    if "user_id" in events.column_names and events["user_id"].null_count:
        return flags(events["user_id"].is_null())
    return np.zeros(len(events), bool)


def _by_day(times: np.ndarray) -> dict[int, int]:
    days, counts = np.unique(times // DAY, return_counts=True)
    return dict(zip(days.tolist(), counts.tolist(), strict=True))


def _added(counts: dict[int, int], more: dict[int, int]) -> dict[int, int]:
    return counts | {day: counts.get(day, 0) + count for day, count in more.items()}


def spell_time(time: datetime | None) -> str | None:
    """Formats a time as `2024-03-01T09:00:00Z`."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ") if time else None
