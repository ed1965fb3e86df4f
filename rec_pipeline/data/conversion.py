"""Source files as artifacts of kind "source": the events and the rejects of each, in Parquet."""

from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from threading import Event
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline import progress
from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.event_file import EventBatch, EventFile
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.files import FileInfo
from rec_pipeline.storage.store import Store

EVENTS_FILE = "events.parquet"
REJECTS_FILE = "rejects.parquet"
_CODE_VERSION = 1
_PARALLEL_LOOKUPS = 16
_PARALLEL_FILES = 4
_REPORT_SECONDS = 0.2

_WRITING: dict[str, dict[str, Any]] = {
    # Dictionaries of a million ids cost more time than they save space.
    EVENTS_FILE: {
        "use_dictionary": False,
        "write_statistics": ["time"],
        "column_encoding": {
            "user_id": "DELTA_LENGTH_BYTE_ARRAY",
            "item_id": "DELTA_LENGTH_BYTE_ARRAY",
            "time": "DELTA_BINARY_PACKED",
        },
    },
    REJECTS_FILE: {},
}


def source_recipe(file: FileInfo, data: DataSettings) -> Recipe:
    reading = data.model_dump(mode="json", include={"source", "event_types", "min_rating"})
    identity = {"uri": file.uri, "size": str(file.size), "generation": file.generation}
    return Recipe(kind="source", code_version=_CODE_VERSION, inputs=identity, settings=reading)


def convert_all(store: Store, sources: list[FileInfo], data: DataSettings) -> list[Artifact]:
    """The artifact of each file, made if the store lacks it. Of several bad files, the first is reported."""
    recipes = [source_recipe(file, data) for file in sources]
    with ThreadPoolExecutor(_PARALLEL_LOOKUPS) as pool:
        found = list(pool.map(lambda recipe: store.find(recipe.kind, recipe.version), recipes))
    stop = Event()
    jobs = {
        index: _Job(sources[index], data, stop) for index, artifact in enumerate(found) if artifact is None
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
    def __init__(self, file: FileInfo, data: DataSettings, stop: Event) -> None:
        self.file, self._data, self._stop = file, data, stop
        self.done = 0
        """How many of the file's bytes are converted."""

    def make(self, draft: Draft) -> dict[str, Any]:
        source = EventFile(self.file.uri, self._data)
        with ExitStack() as stack, ThreadPoolExecutor(1) as background:
            output = _Output(draft, stack)
            # One batch is written while the next is read.
            writing: Future[None] = background.submit(lambda: None)
            for batch in source.read():
                if self._stop.is_set():
                    raise CancelledError
                writing.result()
                writing = background.submit(output.append, batch)
                self.done = int(batch.share_read * self.file.size)
            writing.result()
        return source.summary.model_dump(mode="json")


class _Output:
    """A file is begun with its first row, and joins the draft when the stack closes."""

    def __init__(self, draft: Draft, stack: ExitStack) -> None:
        self._draft, self._stack = draft, stack
        self._writers: dict[str, pq.ParquetWriter] = {}

    def append(self, batch: EventBatch) -> None:
        for name, rows in ((EVENTS_FILE, batch.events), (REJECTS_FILE, batch.rejects)):
            if len(rows):
                self._writer(name, rows.schema).write(rows)

    def _writer(self, name: str, schema: pa.Schema) -> pq.ParquetWriter:
        if name not in self._writers:
            path = self._stack.enter_context(self._draft.writing(name))
            writer = pq.ParquetWriter(path, schema, compression="zstd", **_WRITING[name])
            self._writers[name] = self._stack.enter_context(writer)
        return self._writers[name]
