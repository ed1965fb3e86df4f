"""The layout of the weights in a `checkpoint`, and reading them without torch.

`dense.safetensors` has all that is not a table. A table is cut into `tables/NAME/ROW-COLUMN.safetensors`,
each with one fp32 tensor `weights` whose corner is at that row and column, so that no process has to
hold a whole table to write or read it. `ids/NAME.parquet` has each row's id, and whether it was trained.
Adagrad's sums of squares, which only a warm start reads, are stored in the same way under `squares/`.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load

from rec_pipeline.errors import InputError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet

DENSE = "dense.safetensors"
WEIGHTS, SQUARES = "tables", "squares"
ITEM_TABLE = "item"
EMBEDDINGS = "embeddings.parquet"
"""The items' vectors, in `item_embeddings` and in a bundle."""


def block_name(folder: str, table: str, row: int, column: int = 0) -> str:
    return f"{folder}/{table}/{row:012d}-{column:05d}.safetensors"


def ids_name(table: str) -> str:
    return f"ids/{table}.parquet"


def trained_items(weights: Artifact) -> pa.ChunkedArray:
    ids = read_parquet(weights, ids_name(ITEM_TABLE))
    return ids.filter(ids["trained"])["item_id"]


def weights_sha256(draft: Draft) -> str:
    """A hash of the weights' values, in the order of their names. It does not depend on the sharding."""

    def read(name: str) -> bytes:
        return files.read_bytes(files.join(draft.uri, name))

    digest = hashlib.sha256()
    for _, values in sorted(load(read(DENSE)).items()):
        digest.update(values.tobytes())
    for _, rows in row_blocks((name for name in draft.checksums if name.startswith(WEIGHTS)), read):
        digest.update(rows.tobytes())
    return digest.hexdigest()


def export_table(checkpoint: Artifact, table: str, path: Path, unit: bool = False) -> tuple[int, int]:
    """Writes the trained rows to Parquet as their id and a `vector`, and gives their number and width.

    With `unit`, each vector is normalized to length 1.
    """
    if table not in (tables := {PurePosixPath(name).parent.name for name in checkpoint.names(f"{WEIGHTS}/")}):
        known = ", ".join(sorted(tables)) or "none"
        raise InputError(f"Checkpoint {checkpoint.version} has no table {table!r}. Its tables are: {known}.")
    blocks, count = trained_rows(checkpoint, table, unit), 0
    first = next(blocks)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False, compression="none") as writer:
        for block in chain([first], blocks):
            writer.write_table(named := block.drop_null())  # An erased user's row has no id.
            count += len(named)
    return count, first["vector"].type.list_size


def trained_rows(checkpoint: Artifact, table: str, unit: bool = False) -> Iterator[pa.Table]:
    """Yields the trained rows block by block, each row as its id and a `vector`."""
    ids = read_parquet(checkpoint, ids_name(table))
    for first, rows in row_blocks(checkpoint.names(f"{WEIGHTS}/{table}/"), checkpoint.read):
        if unit:
            rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
        vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
        block = ids.slice(first, len(rows)).append_column("vector", vectors)
        yield block.filter(block["trained"]).drop_columns("trained")


def read_embeddings(artifact: Artifact) -> tuple[pa.Array, np.ndarray]:
    """The item ids, and their vectors as fp32 `[items, width]`."""
    file = pq.ParquetFile(pa.BufferReader(artifact.read(EMBEDDINGS)))
    vectors = np.empty((file.metadata.num_rows, file.schema_arrow.field("vector").type.list_size), np.float32)
    done = 0
    for batch in file.iter_batches(columns=["vector"]):
        vectors[done : done + len(batch)] = batch["vector"].flatten().to_numpy().reshape(len(batch), -1)
        done += len(batch)
    return file.read(["item_id"])["item_id"].combine_chunks(), vectors


def vectors_of(table: pa.Table) -> np.ndarray:
    """The column `vector` as fp32 `[rows, width]`."""
    vectors = table["vector"].combine_chunks()
    return vectors.flatten().to_numpy().reshape(len(vectors), vectors.type.list_size)


def row_blocks(names: Iterable[str], read: Callable[[str], bytes]) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks of whole rows, in order, each with the number of its first row."""
    for corner, columns in groupby(sorted(names), lambda name: name.rpartition("-")[0]):
        yield int(PurePosixPath(corner).name), np.hstack([load(read(name))["weights"] for name in columns])
