"""What `rec-pipeline inspect` finds. It reads as a run does, and writes no store."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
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
from rec_pipeline.data.reader import Reader
from rec_pipeline.data.reading.table import REJECTS
from rec_pipeline.data.records.vocabulary import Counts
from rec_pipeline.data.repeats import find_repeats
from rec_pipeline.data.summary import Summary, spell_time
from rec_pipeline.errors import InputError
from rec_pipeline.storage import files

_SHOWN_IDS = 20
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
    """How many of the events' items the catalogue lists."""

    @property
    def items(self) -> int:
        return self.distinct.get("items", 0)

    @property
    def warnings(self) -> list[str]:
        if self.catalogue is None:
            return self.summary.warnings
        no_match = ["The catalogue lists none of the events' items. Check data.catalogue.item_column."]
        return self.summary.warnings + self.catalogue.warnings + ([] if self.titled_items else no_match)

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
            "repeated": summary.repeated,
            "files": summary.files,
            "columns": summary.columns,
            "detected": {
                key: values[0] if len(values) == 1 else values for key, values in summary.detected.items()
            },
            "types": summary.types,
            "titled_items": self.titled_items if self.catalogue else None,
            "bad_rows": [row.model_dump() for row in summary.bad_rows],
            "warnings": self.warnings,
        }


def inspect_source(
    data: DataSettings, rejects_to: str | None = None, reader: Reader | None = None
) -> Inspection:
    """Reads all of `data.events`. The rejects go to `rejects_to`: Parquet if it is named so, or else CSV.

    Too many rejects are reported, not raised, as long as one row is good: finding them is what this is for.
    """
    reader = reader or Reader(data)
    listing = reader.find()
    if rejects_to:
        refuse_among_sources(rejects_to, data)
    catalogue = read_catalogue(data) if data.items else None
    distinct, summaries = {name: Counts() for name in reader.counted}, {}
    done, total = 0, sum(file.size for file in listing.files)
    with ExitStack() as stack:
        write = stack.enter_context(_rejects_writer(rejects_to)) if rejects_to else None
        for file in listing.files:
            source = reader.open(file.uri)
            for batch in source.read():
                for name, column in reader.counted.items():
                    distinct[name].add(batch.events[column])
                if write and len(batch.rejects):
                    write(batch.rejects)
                progress.report("Reading events", done + int(batch.share_read * (file.size - 1)), total)
            summaries[file.uri] = source.summary
            done += file.size
        if write and catalogue and len(catalogue.rejects):
            write(catalogue.rejects)
    progress.report("Reading events", total, total)
    find_repeats(summaries, lambda uri: (batch.events for batch in reader.open(uri).read()))
    summary = summarize_log(list(summaries.values()), listing, data)
    reject_share = check_reject_share(summary, data.checks)
    if not summary.events:
        raise InputError(reject_share.message)
    found = {name: own.table()["id"].combine_chunks() for name, own in distinct.items()}
    ids = found.get("items", pa.array([], pa.string()))
    counts = {name: len(own) for name, own in found.items()}
    first_ids = sorted(ids.take(pc.bottom_k_unstable(ids, _SHOWN_IDS)).to_pylist()) if len(ids) else []
    titled = pc.is_in(ids, catalogue.titles["item_id"]).true_count if catalogue else 0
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
