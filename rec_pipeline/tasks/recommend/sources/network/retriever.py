"""Scoring with a trained network, in its own numbering of the items."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load
from torch import Tensor

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.stored import DENSE, read_embeddings
from rec_pipeline.tasks.recommend.sources.network.model import QueryModel
from rec_pipeline.tasks.recommend.sources.network.packing import Packing, ages_of
from rec_pipeline.tasks.recommend.sources.network.search import ItemSearch
from rec_pipeline.tasks.recommend.sources.network.single import Encoder
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec

_CHUNK_SLOTS = {"cpu": 4096, "cuda": 262_144}


class Retriever:
    """An encoder, and the `size` items that it can recommend, numbered from 0.

    `vectors` gives the vectors of such numbers. Without a `method` of search it is called equally often
    whatever is asked, so it may be a collective over sharded tables.
    """

    def __init__(
        self,
        model: QueryModel,
        vectors: Callable[[Tensor], Tensor],
        size: int,
        device: torch.device,
        method: ExactSearch | FaissSearch | None = None,
    ) -> None:
        self.model = model
        self.length = model.settings.length
        self.reads_times = model.settings.reads_times
        self.vectors, self.size, self.device = vectors, size, device
        self.search = ItemSearch(vectors, size, device, method)
        self.single: Encoder | None = None
        """Takes over where there is one history."""

    @torch.no_grad()
    def queries(self, histories: Sequences, at: np.ndarray | int) -> Tensor:
        """`[users, width]`, with zeros for a history without a known item."""
        at = np.broadcast_to(at, len(histories))
        if self.single and len(histories) == 1 and len(known := np.flatnonzero(histories.items >= 0)):
            latest = known[-self.length :]
            vectors = self.vectors(self.tensor(histories.items[latest])).numpy()
            return torch.from_numpy(
                self.single(vectors, at // 10**6 - histories.times[latest] // 10**6)[None]
            )
        histories = histories.where(histories.items >= 0).last(self.length)
        usable = np.flatnonzero(histories.lengths)
        found = self._encode(histories.occupied(), at[usable])
        return found.new_zeros(len(histories), found.shape[1]).index_copy_(0, self.tensor(usable), found)

    def _encode(self, histories: Sequences, at: np.ndarray) -> Tensor:
        ids, numbers = np.unique(histories.items, return_inverse=True)
        items = self.vectors(self.tensor(ids))
        queries = items.new_empty(len(histories), items.shape[1])
        if not len(histories):
            return queries
        packing = Packing.of_histories(histories.lengths, self.length)
        inputs = packing.arrange(numbers, padding=0)
        ages = packing.arrange(ages_of(histories, at), padding=0) if self.reads_times else None
        size = max(_CHUNK_SLOTS[self.device.type] // packing.width, 1)
        chunk_of, slot_in_chunk = np.divmod(packing.lasts, size * packing.width)
        for chunk, start in enumerate(range(0, packing.rows, size)):
            rows, users = slice(start, start + size), np.flatnonzero(chunk_of == chunk)
            queries[self.tensor(users)] = self.model.queries(
                items.index_select(0, self.tensor(inputs[rows].ravel())),
                packing.packed(rows, ages).to(self.device),
                only=self.tensor(slot_in_chunk[users]),
            )
        return queries

    def tensor(self, numbers: np.ndarray) -> Tensor:
        return torch.from_numpy(numbers.astype(np.int64)).to(self.device)


def load_retriever(
    weights: Artifact,
    embeddings: Artifact,
    device: torch.device,
    method: ExactSearch | FaissSearch | None = None,
) -> tuple[Retriever, pa.Array]:
    """From a checkpoint and its item embeddings, or a bundle as both. Also gives the ids of its items."""
    ids, stored = read_embeddings(embeddings)
    vectors = torch.from_numpy(stored).to(device)
    model = QueryModel.restored(NetworkSpec.of(weights.settings), load(weights.read(DENSE)), device)
    return Retriever(model, partial(vectors.index_select, 0), len(ids), device, method), ids
