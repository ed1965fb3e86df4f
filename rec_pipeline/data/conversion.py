"""Source files as artifacts of kind "source": the events and the rejects of each, in Parquet."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from threading import Event
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline import progress
from rec_pipeline.data.event_file import EventBatch
from rec_pipeline.data.reader import Reader, SourceFile
from rec_pipeline.data.summary import Summary
from rec_pipeline.data.users import UserSet
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.erasures import ErasureLog
from rec_pipeline.storage.files import FileInfo
from rec_pipeline.storage.store import Store

EVENTS_FILE = "events.parquet"
REJECTS_FILE = "rejects.parquet"
_CODE_VERSION = 2
_PARALLEL_LOOKUPS = 16
_PARALLEL_FILES = 4
_REPORT_SECONDS = 0.2


def source_recipe(file: FileInfo, reader: Reader, erasures: ErasureLog) -> Recipe:
    identity = {"uri": file.uri, "size": str(file.size), "generation": file.generation}
    if erasures.readmissions:  # Those users' rows come back only by converting anew.
        identity["readmissions"] = str(erasures.readmissions)
    return Recipe(
        kind="source", code_version=_CODE_VERSION, inputs=identity, settings=reader.settings(file.uri)
    )


def convert_all(
    store: Store, sources: list[FileInfo], reader: Reader, erasures: ErasureLog
) -> list[Artifact]:
    """The artifact of each file, made if the store lacks it. Of several bad files, the first is reported."""
    recipes = [source_recipe(file, reader, erasures) for file in sources]
    with ThreadPoolExecutor(_PARALLEL_LOOKUPS) as pool:
        found = list(pool.map(lambda recipe: store.find(recipe.kind, recipe.version), recipes))
    stop, erased = Event(), UserSet(erasures.erased)
    jobs = {
        index: _Job(sources[index], reader, erased, stop)
        for index, artifact in enumerate(found)
        if artifact is None
    }
    total = sum(job.file.size for job in jobs.values())
    pool = ThreadPoolExecutor(_PARALLEL_FILES)
    try:
        futures = {index: pool.submit(store.produce, recipes[index], job.make) for index, job in jobs.items()}
        for future in futures.values():
            while not wait([future], _REPORT_SECONDS).done:
                progress.report(
                    "Reading events", min(sum(job.done for job in jobs.values()), total - 1), total
                )
            future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
    if jobs:
        progress.report("Reading events", total, total)
    return [artifact or futures[index].result() for index, artifact in enumerate(found)]


class _Job:
    def __init__(self, file: FileInfo, reader: Reader, erased: UserSet, stop: Event) -> None:
        self.file, self._reader, self._erased, self._stop = file, reader, erased, stop
        self.done = 0
        """How many of the file's bytes are converted."""

    def make(self, draft: Draft) -> Summary:
        source = self._reader.open(self.file.uri)
        if self._erased:
            source = _WithoutUsers(source, self._erased, self._reader)
        with ExitStack() as stack, ThreadPoolExecutor(1) as background:
            output = _Output(draft, stack, {EVENTS_FILE: self._reader.parquet_options, REJECTS_FILE: {}})
            # One batch is written while the next is read.
            writing: Future[None] = background.submit(lambda: None)
            for batch in source.read():
                if self._stop.is_set():
                    raise CancelledError
                writing.result()
                writing = background.submit(output.append, batch)
                self.done = int(batch.share_read * self.file.size)
            writing.result()
        return source.summary


class _WithoutUsers:
    """A source file as if the users had never been in it."""

    def __init__(self, source: SourceFile, users: UserSet, reader: Reader) -> None:
        self._source, self._users, self._reader = source, users, reader
        self.summary = Summary()

    def read(self) -> Iterator[EventBatch]:
        for batch in self._source.read():
            events = batch.events.filter(~self._reader.user_columns.rows_of(self._users, batch.events))
            self.summary.add_events(events, self._reader.timed)
            yield EventBatch(events, self._users.redact_rejects(batch.rejects), batch.share_read)
        self.summary = self._source.summary.redacted(self._users).with_events_of(self.summary)


class _Output:
    """Parquet writers that open on their first row. Their files join the draft when `stack` closes."""

    def __init__(self, draft: Draft, stack: ExitStack, options: dict[str, dict[str, Any]]) -> None:
        self._draft, self._stack, self._options = draft, stack, options
        self._writers: dict[str, pq.ParquetWriter] = {}

    def append(self, batch: EventBatch) -> None:
        for name, rows in ((EVENTS_FILE, batch.events), (REJECTS_FILE, batch.rejects)):
            if len(rows):
                self._writer(name, rows.schema).write(rows)

    def _writer(self, name: str, schema: pa.Schema) -> pq.ParquetWriter:
        if name not in self._writers:
            path = self._stack.enter_context(self._draft.writing(name))
            writer = pq.ParquetWriter(path, schema, compression="zstd", **self._options[name])
            self._writers[name] = self._stack.enter_context(writer)
        return self._writers[name]
