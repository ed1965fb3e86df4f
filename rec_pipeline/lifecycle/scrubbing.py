"""Rewriting a store's files without the rows of erased users. Each artifact changes in one step."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rec_pipeline.data.catalogue_copy import CATALOGUE, without_users
from rec_pipeline.data.conversion import EVENTS_FILE
from rec_pipeline.data.shard_writer import RecordWriter, ShardWriter, without_dictionaries
from rec_pipeline.data.shards import Shards, index_name
from rec_pipeline.data.summary import Summary
from rec_pipeline.data.users import UserColumns, UserSet
from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle.report import PAGE
from rec_pipeline.serving.rules import RULES_FILE, Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import current_lists, further_lists, published
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.snapshot import damage
from rec_pipeline.storage.store import Store

_SAMPLE_USER = re.compile(
    r'  <div class="sample">\n\s*<h3>(?:User )?<bdi>(.*?)</bdi>.*?\n  </div>\n', re.DOTALL
)
"""One user's part of a report."""


@dataclass(frozen=True)
class Scrubber:
    store: Store
    users: UserSet
    columns: UserColumns
    indices: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The users' row numbers in the artifact that is being scrubbed, if it numbers its users."""

    def scrub_current_lists(self, metadata: dict[str, str] | None = None) -> None:
        about = published(self.store)
        for uri in further_lists(self.store) + ([current_lists(self.store)] if about else []):
            if metadata or self._holds_users(uri, ""):
                with files.scratch_folder() as folder:
                    self._write_table(uri, "", folder / "lists", metadata and about | metadata)
                    files.move_in(folder / "lists", uri)

    def scrub(self, artifact: Artifact) -> bool:
        """Rewrites the artifact without the users, and returns whether it held anything of them."""
        scrubber = self
        if artifact.names("users.parquet"):
            indices = np.flatnonzero(self.users.among(read_parquet(artifact, "users.parquet")["user_id"]))
            scrubber = Scrubber(self.store, self.users, self.columns, indices)
        affected = {name for name in artifact.names() if scrubber._is_affected(artifact, name)}
        if not affected and self._facts(artifact) == artifact.facts:
            return False
        self.store.rewrite(artifact, partial(scrubber._rewrite, artifact, affected))
        return True

    def _is_affected(self, artifact: Artifact, name: str) -> bool:
        if name.endswith(".parquet"):
            return self._holds_users(artifact.file(name), name)
        return name in (PAGE, RULES_FILE) and self._text(artifact, name) != artifact.read(name)

    def _rewrite(self, artifact: Artifact, affected: set[str], draft: Draft) -> dict[str, Any]:
        for name, checksum in artifact.manifest.files.items():  # New checksums would hide old damage.
            if problem := damage(artifact.file(name), checksum):
                raise PipelineError(f"{problem}. Remove {artifact.uri} and run the command again.")
        parts = {part for name in affected if artifact.names(index_name(part := name.partition("/")[0]))}
        for part in parts:
            self._write_shards(Shards(artifact, part), draft)
        for name in artifact.names():
            if name.partition("/")[0] in parts or name in map(index_name, parts):
                continue
            if name in affected and name.endswith(".parquet"):
                with draft.writing(name) as path:
                    self._write_table(artifact.file(name), name, path)
            else:
                draft.write(name, self._text(artifact, name) if name in affected else artifact.read(name))
        if artifact.kind == "source" and EVENTS_FILE in affected:
            summary, kept = Summary.of(artifact).redacted(self.users), Summary()
            for rows in _batches(files.join(draft.uri, EVENTS_FILE)):
                kept.add_events(rows, timed=bool(summary.first))
            return summary.with_events_of(kept).as_json()
        return self._facts(artifact)

    def _facts(self, artifact: Artifact) -> dict[str, Any]:
        if artifact.kind not in ("source", "events"):
            return artifact.facts
        redacted = Summary.of(artifact).redacted(self.users)
        return artifact.facts | redacted.as_json("warnings", "bad_rows")

    def _text(self, artifact: Artifact, name: str) -> bytes:
        if name == RULES_FILE:
            stored = artifact.read(name)
            has_plain_ids = b'"excluded_users":["' in stored
            return Rules.of_lists(artifact).model_dump_json().encode() if has_plain_ids else stored
        page = artifact.read(name).decode()
        return _SAMPLE_USER.sub(
            lambda one: "" if html.unescape(one[1]) in self.users else one[0], page
        ).encode()

    def _holds_users(self, uri: str, name: str) -> bool:
        wanted = {"user", "text", *self.columns.names, *self._vocabulary_columns(name)}
        batches = _batches(uri, None if name == CATALOGUE else wanted)
        return any(self._without_users(rows, name) is not rows for rows in batches)

    def _write_table(self, uri: str, name: str, path: Path, metadata: dict[str, str] | None = None) -> None:
        with files.open_read(uri) as file:
            schema = pq.read_schema(file)
        schema = schema.with_metadata(metadata) if metadata else schema
        with pq.ParquetWriter(path, schema, compression="zstd") as writer:
            for rows in _batches(uri):
                writer.write(self._without_users(rows, name))

    def _write_shards(self, shards: Shards, draft: Draft) -> None:
        kind = ShardWriter if len(self.indices) else RecordWriter
        with files.scratch_folder() as scratch:
            writer = kind(draft, shards.part, scratch, max(group.rows for group in shards.groups))
            for _, rows in shards.scan():
                writer.add(self._without_users(without_dictionaries(rows), shards.part))
            writer.finish()

    def _vocabulary_columns(self, name: str) -> set[str]:
        return {column for file, column in self.columns.vocabularies if file == name}

    def _without_users(self, rows: Any, name: str) -> Any:
        """Removes the users from rows of the file `name`. Returns the same object if it holds none."""
        if name.endswith("rejects.parquet"):
            return self.users.redact_rejects(rows)
        if name == CATALOGUE:
            kept = without_users(table := pa.table(rows), self.users)
            return rows if kept is table else kept
        for column in self._vocabulary_columns(name) & set(rows.column_names):  # Null the id, keep the row.
            typed = "node_type" in rows.column_names
            marks = self.columns.rows_of(self.users, rows) if typed else self.users.among(rows[column])
            ids = pc.if_else(marks, None, rows[column])
            return rows.set_column(rows.column_names.index(column), column, ids) if marks.any() else rows
        if name.startswith(("ids/", "features/vectors")):  # These ids are not users'.
            return rows
        if "user" in rows.column_names and pa.types.is_integer(rows["user"].type):
            marks = np.isin(rows["user"].to_numpy(), self.indices)
        else:
            marks = self.columns.rows_of(self.users, rows)
        return rows.filter(~marks) if marks.any() else rows


def _batches(uri: str, wanted: set[str] | None = None) -> Iterator[pa.RecordBatch]:
    with files.open_read(uri) as file, pq.ParquetFile(file, pre_buffer=False) as table:
        names = [name for name in table.schema_arrow.names if wanted is None or name in wanted]
        yield from table.iter_batches(columns=names) if names else ()
