"""The publication log, `publications/`, which names the lists that have been current, in order."""

from datetime import UTC, datetime

from pydantic import BaseModel, Field

from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, Artifact
from rec_pipeline.storage.store import Store

_LOG = "publications"


class _Entry(BaseModel):
    format: int = FORMAT
    lists: str
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


def log_publication(store: Store, lists: Artifact) -> None:
    content = _Entry(lists=lists.version).model_dump_json(indent=1).encode()
    while not files.create(store.log_entry(_LOG, max(store.log_numbers(_LOG), default=0) + 1), content):
        pass


def ever_published(store: Store) -> list[Artifact]:
    """Those that are still in the store, once for each time that they were published."""
    stored = {lists.version: lists for lists in store.all("recommendations")}
    entries = store.read_log(_LOG, _Entry, store.log_numbers(_LOG))
    return [stored[entry.lists] for entry in entries if entry.lists in stored]
