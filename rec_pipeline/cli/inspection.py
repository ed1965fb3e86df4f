"""What `rec-pipeline inspect` finds. It reads as a run does, and writes no store."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from rec_pipeline import progress
from rec_pipeline.cli.terminal import escaped
from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.catalogue import Catalogue, read_catalogue
from rec_pipeline.data.checks import Finding, check_reject_share
from rec_pipeline.data.event_log import refuse_among_sources, summarize_log
from rec_pipeline.data.events import Events
from rec_pipeline.data.id_matching import with_matching_item_column
from rec_pipeline.data.reader import Reader
from rec_pipeline.data.reading.table import REJECTS
from rec_pipeline.data.records.vocabulary import Counts
from rec_pipeline.data.repeats import find_repeats
from rec_pipeline.data.summary import Summary, guest_rows, spell_time
from rec_pipeline.errors import InputError
from rec_pipeline.storage import files

_SHOWN_IDS = 20
_LEFT_OUT = {
    "guests": ("guests", "events have no user. They get no lists, but inform trending and co_occurrence."),
    "no_item": ("rows without an item", "rows, such as page views, are left out."),
    "returns": ("returns", "rows with a negative quantity are left out (data.keep_returns)."),
}
_FORMULA = re.compile(r'(^|;)(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')


@dataclass(frozen=True)
class Inspection:
    summary: Summary
    distinct: dict[str, int]
    """How many users and items there are, or whatever else the reader counts."""
    item_ids: list[str]
    """The first distinct ids, in sorted order."""
    reject_share: Finding
    catalogue: Catalogue | None
    titled_items: int
    """How many of the events' items the catalogue lists. Without one, how many the log has a title for."""

    @property
    def items(self) -> int:
        return self.distinct.get("items", 0)

    @property
    def traits(self) -> dict[str, str]:
        """What the log has besides users' events, and what becomes of it."""
        left_out = ((*_LEFT_OUT[reason], count) for reason, count in self.summary.left_out.items())
        return {name: f"{count:,} {fate}" for name, fate, count in left_out} | self._titles()

    def _titles(self) -> dict[str, str]:
        share = f"{self.titled_items:,} of the {self.items:,} items"
        if self.catalogue:
            return {
                "a catalogue": f"It lists {share}, by its column {self.catalogue.detected['item_column']}."
            }
        if self.titled_items:
            names = " or ".join(self.summary.detected["title_column"])
            return {"titles": f"The column {names} names {share}. Each gets its commonest title."}
        return {}

    @property
    def warnings(self) -> list[str]:
        if self.catalogue is None:
            return self.summary.warnings
        warnings = self.summary.warnings + self.catalogue.warnings
        if self.item_ids and not self.titled_items:
            theirs = self.catalogue.rows["item_id"][0].as_py()
            warnings.append(
                f"The catalogue lists none of the events' items: it has ids such as {theirs!r}, and they "
                f"{self.item_ids[0]!r}. Check data.catalogue.item_column and data.source.item_column."
            )
        return warnings

    def to_json(self) -> dict[str, Any]:
        summary = self.summary
        return {
            "events": summary.events,
            "users": 0,
            "items": 0,
            **self.distinct,
            "rejected": summary.rejected,
            "first": spell_time(summary.first),
            "last": spell_time(summary.last),
            "item_ids": self.item_ids,
            "filtered": summary.filtered,
            "left_out": summary.left_out,
            "repeated": summary.repeated,
            "files": summary.files,
            "columns": summary.columns,
            "detected": {
                key: values[0] if len(values) == 1 else values for key, values in summary.detected.items()
            },
            "types": summary.types,
            "titled_items": self.titled_items if self._titles() else None,
            "bad_rows": [row.model_dump() for row in summary.bad_rows],
            "warnings": self.warnings,
        }


def inspect_source(
    data: DataSettings, rejects_to: str | None = None, reader: Reader | None = None
) -> Inspection:
    """Reads all of `data.events`. The rejects go to `rejects_to`: Parquet if it is named so, or else CSV.

    Too many rejects are reported, not raised, as long as one row is good: finding them is what this is for.
    """
    reader = reader or Reader(with_matching_item_column(data))
    listing = reader.find()
    if rejects_to:
        refuse_among_sources(rejects_to, data)
    catalogue = read_catalogue(data) if data.items else None
    distinct, summaries = _DistinctIds(reader), {}
    done, total = 0, sum(file.size for file in listing.files)
    with ExitStack() as stack:
        write = stack.enter_context(_rejects_writer(rejects_to)) if rejects_to else None
        for file in listing.files:
            source = reader.open(file.uri)
            for batch in source.read():
                distinct.add(batch.events)
                if write and len(batch.rejects):
                    write(batch.rejects)
                progress.report("Reading events", done + int(batch.share_read * (file.size - 1)), total)
            summaries[file.uri] = source.summary
            done += file.size
        if write and catalogue and len(catalogue.rejects):
            write(catalogue.rejects)
    progress.report("Reading events", total, total)
    find_repeats(summaries, lambda uri: (batch.events for batch in reader.open(uri).read()))
    return distinct.inspection(summarize_log(list(summaries.values()), listing, data), catalogue)


def inspect_events(events: Events, reader: Reader) -> Inspection:
    """The same for a log that has been ingested."""
    distinct = _DistinctIds(reader)
    for uri in events.parts(date.max):
        with events.local_part(uri) as path, pq.ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches():
                distinct.add(batch)
    return distinct.inspection(events.summary, read_catalogue(reader.data) if reader.data.items else None)


class _DistinctIds:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._titled = reader, Counts()
        self._counts = {name: Counts() for name in reader.counted}

    def add(self, events: pa.RecordBatch) -> None:
        if (guests := guest_rows(events)).any():
            events = events.filter(~guests)
        for name, column in self._reader.counted.items():
            self._counts[name].add(events[column])
        if "titles" in events.column_names:
            self._titled.add(events["item_id"].filter(events["titles"].is_valid()))

    def inspection(self, summary: Summary, catalogue: Catalogue | None) -> Inspection:
        reject_share = check_reject_share(summary, self._reader.data.checks)
        if not summary.events:
            raise InputError(reject_share.message)
        found = {name: own.table()["id"].combine_chunks() for name, own in self._counts.items()}
        ids = found.get("items", pa.array([], pa.string()))
        counts = {name: len(own) for name, own in found.items()}
        first_ids = sorted(ids.take(pc.bottom_k_unstable(ids, _SHOWN_IDS)).to_pylist()) if len(ids) else []
        titled = (
            pc.is_in(ids, catalogue.titles["item_id"]).true_count if catalogue else len(self._titled.table())
        )
        return Inspection(summary, counts, first_ids, reject_share, catalogue, titled)


@contextmanager
def _rejects_writer(uri: str) -> Iterator[Callable[[pa.Table], None]]:
    is_csv = not uri.endswith(".parquet")
    with files.scratch_folder() as folder:
        path = folder / "rejects"
        with (pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter)(path, REJECTS) as writer:
            yield lambda rejects: writer.write_table(_inert(rejects) if is_csv else rejects)
        try:
            files.move_in(path, uri)
        except OSError as error:
            raise InputError(f"The rejects cannot be written to {uri}: {error}") from None


def _inert(rejects: pa.Table) -> pa.Table:
    """Escapes terminal codes and spreadsheet formulas, also for spreadsheets that split at semicolons."""
    columns = rejects.to_pydict()
    for name in ("file", "reason", "text"):
        columns[name] = [_FORMULA.sub(r"\1'", escaped(text).replace("\n", "\\n")) for text in columns[name]]
    return pa.table(columns, schema=REJECTS)
