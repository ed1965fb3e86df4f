"""Warm-starting tables from a parent's. Rows are matched by id, so tables may grow or be renumbered."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.base import Pieces, Tables
from rec_pipeline.tables.stored import SQUARES, WEIGHTS, ids_name, row_blocks


def inherit_tables(tables: Tables, parent: Artifact, row_ids: Callable[[str], pa.ChunkedArray]) -> None:
    """Copies the weights and Adagrad's sums of the rows that the parent trained. Other rows are unchanged."""
    for table, spec in tables.specs.items():
        theirs = read_parquet(parent, ids_name(table))
        ours = np.where(theirs["trained"].to_numpy(), numbers_in(theirs.column(0), row_ids(table)), -1)
        for folder, state in ((WEIGHTS, tables.weights()), (SQUARES, tables.optimizer_state())):
            if table not in state:
                continue
            for first, block in row_blocks(parent.names(f"{folder}/{table}/"), parent.read):
                # Row-wise Adagrad keeps one set of sums for each column shard, stored one after another.
                rows = ours[np.arange(first, first + len(block)) % len(ours)]
                for start in range(0, state[table].shape[0], spec.rows):
                    _scatter(state[table], start + rows[rows >= 0], block[rows >= 0])


def _scatter(pieces: Pieces, rows: np.ndarray, values: np.ndarray) -> None:
    for (first, *column), piece in pieces.held.items():
        mine = (rows >= first) & (rows < first + len(piece))
        columns = slice(column[0], column[0] + piece.shape[1]) if column else 0
        piece[torch.from_numpy(rows[mine] - first)] = torch.from_numpy(values[mine, columns]).to(piece.device)
