"""The event log in the store: each source file converted once, and an artifact that lists them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.active_days import last_active_day
from rec_pipeline.data.conversion import EVENTS_FILE, REJECTS_FILE, convert_all, source_recipe
from rec_pipeline.data.event_log import summarize_log
from rec_pipeline.data.id_list import excluded_users
from rec_pipeline.data.reader import Reader
from rec_pipeline.data.reading.columns import SchemaError
from rec_pipeline.data.reading.listing import Listing
from rec_pipeline.data.repeats import Repeats, find_repeats, without_repeats
from rec_pipeline.data.sequences import as_date, day_number
from rec_pipeline.data.summary import Summary
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe, fingerprint
from rec_pipeline.storage.erasures import ErasureLog
from rec_pipeline.storage.store import Store

__all__ = ["Events", "SchemaError", "events_recipe", "ingest"]

_CODE_VERSION = 3
_BATCH_ROWS = 1 << 17


class EventsPart(BaseModel):
    path: str
    """Relative to the store."""
    first_day: date | None
    repeats: Repeats = {}


class EventsFacts(Summary):
    parts: list[EventsPart]
    reject_tables: list[str]
    days_without_repeats: list[str] = []
    """The keys of the days that `find_repeats` need not compare again."""


@dataclass(frozen=True)
class Events:
    """The ingested event log. Only `local_part` reads events; all else comes from the manifest."""

    store: Store
    artifact: Artifact

    @cached_property
    def summary(self) -> EventsFacts:
        return EventsFacts.of(self.artifact)

    @cached_property
    def erasures(self) -> ErasureLog:
        log = ErasureLog.read(self.store)
        if len(log.entries) != self.artifact.settings.get("erasures", 0):
            raise PipelineError("Users have been erased since. Materialize events again.")
        return log

    @property
    def timed(self) -> bool:
        """False for a log that is used in file order."""
        return self.artifact.settings["timed"]

    @property
    def first_day(self) -> date | None:
        return self.summary.first_day

    @property
    def last_day(self) -> date | None:
        return self.summary.last.date() if self.summary.last else None

    def daily_counts(self) -> dict[date, int]:
        """Users' events by UTC day, oldest first, for the days that have any; empty for an untimed log."""
        counts = self.summary.daily_events() if self.timed else {}
        return {as_date(day): count for day, count in counts.items()}

    def last_active_day(self, as_of: date) -> date | None:
        """The last day with events up to that date, not counting stray dates or a nearly empty day."""
        counts = self.summary.daily_events(day_number(as_of)) if self.timed else {}
        return as_date(last_active_day(counts)) if counts else None

    def cutoff(self, as_of: date) -> date:
        """The last day of the dataset for `as_of`. Events after `as_of` do not affect it."""
        return self.last_active_day(as_of) or as_of

    def default_as_of(self, today: date) -> date:
        """The last active day before `today`, or else `today`."""
        day = self.last_active_day(today - timedelta(days=1))
        return day if day and self.first_day and day >= self.first_day else today

    def digest(self, as_of: date) -> str:
        """A hash of users' and guests' events up to the end of that UTC day, and of each day's order."""
        last = day_number(as_of) if self.timed else 0
        days = sorted(self.summary.hashes.days.items())
        return fingerprint(self.timed, [entry for entry in days if entry[0] <= last])

    def parts(self, as_of: date) -> list[str]:
        """Parquet files, in source order, with the events up to that day and maybe later ones.

        Their columns are the reader's, with `time` (microseconds since 1970, UTC; 0 if untimed).
        A guest's event has a null `user_id`. Read them through `local_part`.
        """
        return [
            files.join(self.store.uri, part.path)
            for part in self.summary.parts
            if not self.timed or (part.first_day and part.first_day <= as_of)
        ]

    @contextmanager
    def local_part(self, uri: str) -> Iterator[Path]:
        """One of `parts` on this machine, without the rows that an earlier part holds too."""
        with files.local_copy(uri) as path:
            if not (repeats := self._repeats[uri]):
                yield path
                return
            with files.scratch_folder() as scratch:
                with pq.ParquetWriter(rest := scratch / EVENTS_FILE, pq.read_schema(path)) as writer:
                    for batch in filter(len, without_repeats(_batches(str(path)), repeats)):
                        writer.write(batch)
                yield rest

    @cached_property
    def _repeats(self) -> dict[str, Repeats]:
        return {files.join(self.store.uri, part.path): part.repeats for part in self.summary.parts}

    def rejects(self) -> list[str]:
        """Parquet files with the columns `file`, `line`, `reason` and `text`."""
        return [files.join(self.store.uri, path) for path in self.summary.reject_tables]


def events_recipe(listing: Listing, reader: Reader, erasures: ErasureLog) -> Recipe:
    count = {"erasures": len(erasures.entries)} if erasures.entries else {}
    return Recipe(
        kind="events",
        code_version=_CODE_VERSION,
        inputs={file.uri: source_recipe(file, reader, erasures).version for file in listing.files},
        settings={"timed": reader.timed, "warnings": listing.warnings} | count,
    )


def ingest(store: Store, data: DataSettings, reader: Reader | None = None) -> Events:
    """Converts the files of `data.events` that the store does not hold yet, by default as an event log.

    Erased users' rows are left out, until `data.exclude_users` no longer lists one whom `gc` erased.
    Bad input leaves the store as it was. After any other failure the finished files stay for the next run.
    """
    reader = reader or Reader(data)
    listing = reader.find(store.uri)
    erasures = ErasureLog.read(store)
    if (lifted := erasures.erased - erasures.forgotten) and (
        lifted := lifted - UserSet.of(excluded_users(data)).hashes
    ):
        erasures = ErasureLog.append(store, "readmit", lifted)
    recipe = events_recipe(listing, reader, erasures)
    if existing := store.find(recipe.kind, recipe.version):
        return Events(store, existing)
    attempt = Store(store.uri)
    try:
        facts = _describe(store, convert_all(attempt, listing.files, reader, erasures), listing, data)
    except InputError:
        attempt.withdraw_published()
        raise
    store.published += attempt.published
    return Events(store, store.produce(recipe, lambda draft: facts))


def _describe(store: Store, sources: list[Artifact], listing: Listing, data: DataSettings) -> EventsFacts:
    by_version = {source.version: source for source in sources}
    summaries = {source.version: Summary.of(source) for source in sources}
    repeats, clean = find_repeats(
        summaries,
        lambda version: _batches(by_version[version].file(EVENTS_FILE)),
        lambda: {
            key for last in store.all("events")[-1:] for key in EventsFacts.of(last).days_without_repeats
        },
    )
    total = summarize_log(list(summaries.values()), listing, data)
    pairs = list(zip(sources, summaries.values(), strict=True))

    def path(source: Artifact, name: str) -> str:
        """Relative, so that a store can be moved."""
        return source.file(name).removeprefix(store.uri).lstrip("/")

    return EventsFacts(
        **dict(total),
        parts=[
            EventsPart(
                path=path(source, EVENTS_FILE),
                first_day=as_date(min(summary.hashes.days)) if total.first else None,
                repeats=repeats[source.version],
            )
            for source, summary in pairs
            if summary.hashes.days
        ],
        reject_tables=[path(source, REJECTS_FILE) for source, summary in pairs if summary.rejected],
        days_without_repeats=clean,
    )


def _batches(uri: str) -> Iterator[pa.RecordBatch]:
    with files.local_copy(uri) as path, pq.ParquetFile(path, pre_buffer=False) as file:
        yield from file.iter_batches(_BATCH_ROWS)


def count_until(events: Events, as_of: date) -> int:
    """The number of events up to the end of `as_of`. Raises `InputError` if there are none."""
    if not events.summary.events:
        raise InputError(
            "Every row of the log was rejected or filtered out. `rec-pipeline inspect` shows why."
        )
    if not events.timed:
        return events.summary.events
    if total := sum(count for day, count in events.daily_counts().items() if day <= as_of):
        return total
    raise InputError(
        f"There are no events up to {as_of}: the first is on {events.first_day}. Set a later --as-of."
    )
