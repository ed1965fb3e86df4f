"""One source file as an artifact of kind "source": its events and its rejects, in Parquet."""

from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline import progress
from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.event_file import EventFile
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.files import FileInfo
from rec_pipeline.storage.store import Store

EVENTS_FILE = "events.parquet"
REJECTS_FILE = "rejects.parquet"
_CODE_VERSION = 1


def source_recipe(file: FileInfo, data: DataSettings) -> Recipe:
    reading = data.model_dump(mode="json", include={"source", "event_types", "min_rating"})
    identity = {"uri": file.uri, "size": str(file.size), "generation": file.generation}
    return Recipe(kind="source", code_version=_CODE_VERSION, inputs=identity, settings=reading)


def convert(store: Store, file: FileInfo, data: DataSettings, done: int, total: int) -> Artifact:
    """Progress is reported in bytes: `done` of `total` were converted before this file."""

    def make(draft: Draft) -> dict[str, Any]:
        source = EventFile(file.uri, data)
        writers: dict[str, pq.ParquetWriter] = {}
        with ExitStack() as stack:

            def append(name: str, rows: pa.RecordBatch | pa.Table) -> None:
                if not len(rows):
                    return
                if name not in writers:
                    path = stack.enter_context(draft.writing(name))
                    # Dictionaries of a million ids cost more time than they save space.
                    writer = pq.ParquetWriter(
                        path, rows.schema, use_dictionary=False, write_statistics=["time"]
                    )
                    writers[name] = stack.enter_context(writer)
                writers[name].write(rows)

            for batch in source.read():
                append(EVENTS_FILE, batch.events)
                append(REJECTS_FILE, batch.rejects)
                progress.report("Reading events", done + int(batch.share_read * (file.size - 1)), total)
        return source.summary.model_dump(mode="json")

    return store.produce(source_recipe(file, data), make)
