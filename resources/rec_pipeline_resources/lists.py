"""What an asset downstream of `recommendations` gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.errors import InputError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import current_lists, list_parts, published, published_artifact
from rec_pipeline.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Lists:
    """One model's lists for all users, as Parquet files in its store."""

    version: str
    bundle: str
    """The URI of the bundle that made them, for `Recommender.load`."""
    as_of: date | None
    """The last day of the events behind them; `None` for a log without times."""
    served: bool
    """Whether they are the champion's current lists, and not those of another date or model."""
    files: Mapping[str, list[str]]
    """The URIs of each kind of list, in the order of `recommend.lists`."""

    @classmethod
    def served_by(cls, store: str) -> Self:
        """The current lists of the store at that URI."""
        opened = Store(store)
        if not (lists := published_artifact(opened)):
            raise InputError(f"The store {opened.uri} has no lists, as no model has been promoted.")
        return cls.of(opened, lists)

    @classmethod
    def of(cls, store: Store, lists: Artifact) -> Self:
        if lists.kind != "recommendations":
            raise InputError("This date has no lists: its model was turned away, and there was no champion.")
        parts, served = list_parts(lists), published(store).get("version") == lists.version
        uris = {kind: list(map(lists.file, names)) for kind, names in parts.items()}
        if served:  # A user who has been excluded since is gone only from the published copy.
            main, *others = parts
            uris = {main: [current_lists(store)]} | {kind: [current_lists(store, kind)] for kind in others}
        dataset = store.find("dataset", lists.inputs["dataset"])
        as_of = DatasetFacts.of(dataset).last_day if dataset else None
        return cls(lists.version, store.location("bundle", lists.inputs["bundle"]), as_of, served, uris)

    def read(self, kind: str | None = None) -> "pd.DataFrame":
        """All rows of one kind of list, by default the first."""
        if (kind := kind or next(iter(self.files))) not in self.files:
            raise InputError(f"There are no {kind!r} lists: recommend.lists has {', '.join(self.files)}.")
        tables = (pq.ParquetFile(pa.BufferReader(files.read_bytes(uri))).read() for uri in self.files[kind])
        return pa.concat_tables(tables).to_pandas()
