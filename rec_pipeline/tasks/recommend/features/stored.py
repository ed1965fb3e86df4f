"""Features as they lie in an `item_features` artifact.

`items.parquet` and the tensor `dense` of `dense.safetensors` have a row for each item of the catalogue, and a
last one for any item that it lacks. `texts.parquet` keeps what the encoder made of each text, for reuse.
"""

import zlib
from functools import cached_property

import numpy as np
import pyarrow as pa
from safetensors.numpy import load

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet

ITEMS, DENSE, TEXTS = "items.parquet", "dense.safetensors", "texts.parquet"
SAMPLE_ITEMS = 32


class ItemFeatures:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._items = read_parquet(artifact, ITEMS).combine_chunks()
        self.ids = self._items["item_id"][:-1]
        self.blank = len(self.ids)
        """The row for an item that the catalogue lacks."""
        self.described: np.ndarray = self._items["described"].to_numpy()
        """Whether a row has any feature at all."""

    @cached_property
    def dense(self) -> np.ndarray:
        """float16 `[rows, size]`: the text's vector, the user's own vectors and the numbers, all scaled."""
        return load(self._artifact.read(DENSE))["dense"]

    @cached_property
    def sample(self) -> np.ndarray:
        """The rows of a few items, chosen by a hash of their ids, so nearly the same from night to night."""
        hashes = np.array([zlib.crc32(item.encode()) for item in self.ids.to_pylist()])
        return np.lexsort((hashes, ~self.described[:-1]))[:SAMPLE_ITEMS]

    def rows_of(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return numbers_in(ids, self.ids) % (self.blank + 1)

    def lists(self, column: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `categories` or `tokens` of these rows, end to end, and how many each has: both int64."""
        lists = self._items[column].take(rows).combine_chunks()
        return lists.flatten().to_numpy().astype(np.int64), lists.value_lengths().to_numpy().astype(np.int64)
