"""Whole Parquet files of an artifact."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft


def read_parquet(artifact: Artifact, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    return from_bytes(artifact.read(name), columns)


def write_parquet(draft: Draft, name: str, table: pa.Table) -> None:
    with draft.writing(name) as path:
        pq.write_table(table, path)


def from_bytes(content: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read(columns)


def to_bytes(table: pa.Table) -> bytes:
    """Parquet with page checksums, for a file that no manifest lists."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True)
    return sink.getvalue().to_pybytes()
