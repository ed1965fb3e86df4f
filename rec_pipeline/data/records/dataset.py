"""The dataset of impressions or edges: their rows as they were read, split and written as shards.

Beside `train`, `validation` and `test` lies the `rest` of each: what sampling left out. The rows are not
encoded, so a model with another vocabulary, such as the champion, can be tested on them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline import progress
from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.split import GivenSplit, Split, TimeSplit
from rec_pipeline.data.changes import HashedEvents
from rec_pipeline.data.events import Events, count_until
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.data.hashing import hash_rows, mix
from rec_pipeline.data.records.reader import PARTS
from rec_pipeline.data.sequences import DAY, as_date, day_number, end_of
from rec_pipeline.data.shard_writer import RecordWriter, held_out_group_rows, without_dictionaries
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.windows import Windows, windows_of_rows
from rec_pipeline.errors import InputError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft

_BATCH_ROWS = 65_536


class FeatureStats(ABC):
    """What a task learns about its training rows while they are written, such as vocabularies."""

    dataset_facts: ClassVar[type[DatasetFacts]]

    @abstractmethod
    def add(self, rows: pa.Table) -> None: ...

    @abstractmethod
    def write(self, draft: Draft) -> dict[str, Any]:
        """Files under `ids/` and `features/`, which checkpoints take along. Gives its `dataset_facts`."""

    def trains(self, rows: pa.Table, random: np.random.Generator) -> np.ndarray:
        """Marks the rows that are trained on."""
        return np.ones(len(rows), bool)


def rest(part: str) -> str:
    return f"{part}_rest"


def scan_whole(dataset: Artifact, parts: Iterable[str]) -> Iterator[pa.Table]:
    """All rows of these parts, sampled or not."""
    for name in (name for part in parts for name in (part, rest(part))):
        yield from (table for _, table in Shards(dataset, name).scan())


def write_records(
    draft: Draft,
    events: Events,
    as_of: date,
    data: DataSettings,
    split: Split,
    stats: FeatureStats,
    is_excluded: Callable[[pa.Table], np.ndarray],
) -> DatasetFacts:
    total, divider = count_until(events, as_of), _Divider(events, as_of, data, split)
    random = np.random.default_rng(split.seed)
    counts, done = np.zeros(len(PARTS), np.int64), 0
    with files.scratch_folder() as scratch:
        train, others = (RecordWriter(draft, name, scratch) for name in ("train", rest("train")))
        for number, (batch, parts) in enumerate(divider.batches()):
            rows = pa.table(batch).drop_columns("part")
            parts[is_excluded(rows)] = -1
            counts += np.bincount(parts[parts >= 0], minlength=len(PARTS))
            stats.add(own := rows.filter(parts == 0))
            train.add(own.filter(trains := stats.trains(own, random)))
            others.add(own.filter(~trains))
            for part in np.unique(parts[parts > 0]).tolist():
                pq.write_table(rows.filter(parts == part), scratch / f"{PARTS[part]}-{number:09d}.spool")
            progress.report("Building the dataset", min(done := done + len(rows), total - 1), total)
        if not counts.all():
            raise InputError(divider.why_empty(PARTS[counts.argmin()]))
        facts = {"events": int(counts.sum()), "train_events": train.finish()[0]}
        others.finish()
        for part, most in (("validation", split.max_validation_users), ("test", split.max_test_users)):
            size = int(counts[PARTS.index(part)])
            chosen = np.zeros(size, bool)
            chosen[random.choice(size, min(size, most), replace=False)] = True
            facts[f"{part}_targets"] = _write_held_out(draft, part, scratch, chosen)
    progress.report("Building the dataset", total, total)
    windows = divider.windows
    return stats.dataset_facts(
        **facts,
        **stats.write(draft),
        last_day=windows and as_date(windows.end - 1),
        windows=windows and windows.dates(),
    )


def _write_held_out(draft: Draft, part: str, scratch: Path, chosen: np.ndarray) -> int:
    sample = RecordWriter(draft, part, scratch, held_out_group_rows(int(chosen.sum())))
    others, done = RecordWriter(draft, rest(part), scratch), 0
    for path in sorted(scratch.glob(f"{part}-*.spool")):
        rows = pq.ParquetFile(path).read()
        sample.add(rows.filter(own := chosen[done : done + len(rows)]))
        others.add(rows.filter(~own))
        done += len(rows)
    others.finish()
    return sample.finish()[0]


class _Divider:
    def __init__(self, events: Events, as_of: date, data: DataSettings, split: Split) -> None:
        self._files, self._local_part, self._split = events.parts(as_of), events.local_part, split
        self.windows: Windows | None = None
        if isinstance(split, TimeSplit):
            if not events.timed:
                raise InputError("The log has no times, so it cannot be split by time. Set split.kind=given.")
            days = events.summary.hashes.counts(day_number(as_of))
            first = max(days) + 1 - data.lookback_days if data.lookback_days else min(days)
            self.windows = windows_of_rows({day: count for day, count in days.items() if day >= first}, split)
            self._borders = [
                first * DAY,
                self.windows.validation * DAY,
                self.windows.test * DAY,
                end_of(as_of),
            ]
        elif data.lookback_days:
            raise InputError("split.kind=given reads no times, so data.lookback_days cannot apply.")
        else:
            given = {self._part_of_file(uri) for uri in self._files}
            self._drawn = [part for part in (1, 2) if part not in given]

    def batches(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Rows in source order, each with the number of its part, or -1 if it is in none."""
        for uri in self._files:
            with self._local_part(uri) as path, pq.ParquetFile(path) as file:
                done = 0
                for batch in file.iter_batches(_BATCH_ROWS):
                    yield batch, self._by_time(batch) if self.windows else self._as_given(batch, done)
                    done += len(batch)

    def why_empty(self, part: str) -> str:
        if not self.windows:
            return f"No row is left for the part {part}. Give it a file of its own, or change split.share."
        return (
            f"No row is left for the part {part} (validation starts on {as_date(self.windows.validation)} "
            f"and the test on {as_date(self.windows.test)}). "
            "Change split.validation_days and split.test_days."
        )

    def _by_time(self, batch: pa.RecordBatch) -> np.ndarray:
        return np.array([-1, 0, 1, 2, -1])[np.searchsorted(self._borders, batch["time"].to_numpy(), "right")]

    def _as_given(self, batch: pa.RecordBatch, done: int) -> np.ndarray:
        """A row's place in its file decides, so it stays in its part when files or features are added."""
        assert isinstance(self._split, GivenSplit)
        parts = batch["part"].to_numpy().astype(np.int64)
        if self._drawn and not parts.any():
            first = np.uint64(done + (self._split.seed % 2**23 << 40))
            places = first + np.arange(len(batch), dtype=np.uint64)
            shares = mix(mix(mix(places + np.uint64(1)))) / 2.0**64 // self._split.share
            for number, part in enumerate(self._drawn):
                parts[shares == number] = part
        return parts

    @staticmethod
    def _part_of_file(uri: str) -> int:
        with files.open_read(uri) as file:
            return next(pq.ParquetFile(file).iter_batches(1, columns=["part"]))["part"][0].as_py()


def record_events(earlier: Artifact, later: Artifact) -> tuple[HashedEvents, HashedEvents]:
    """The times and hashes of two datasets' impressions or edges, over the columns that both have."""
    ours, theirs = (set(next(scan_whole(dataset, PARTS)).column_names) for dataset in (earlier, later))

    def events(dataset: Artifact) -> HashedEvents:
        for table in scan_whole(dataset, PARTS):
            for batch in without_dictionaries(table.select(sorted(ours & theirs))).to_batches():
                yield batch["time"].to_numpy(), hash_rows(batch)

    return events(earlier), events(later)
