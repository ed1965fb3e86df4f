"""Scoring with a trained network, in its own numbering of the items."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load
from torch import Tensor

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.evaluation.ranking import rank_catalogue
from rec_pipeline.serving.vector_index import VectorIndex
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.stored import DENSE, read_embeddings
from rec_pipeline.tasks.recommend.sources.network.model import QueryModel
from rec_pipeline.tasks.recommend.sources.network.packing import Packed, Packing, ages_of
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec

_CHUNK_SLOTS = {"cpu": 4096, "cuda": 262_144}


class Retriever:
    """An encoder, and the `size` items that it can recommend, numbered from 0.

    `vectors` gives the vectors of such numbers. `rank` calls it equally often whatever it is given, so it
    may be a collective over sharded tables. If `approximate`, lists come from an index of all vectors.
    """

    def __init__(
        self,
        model: QueryModel,
        vectors: Callable[[Tensor], Tensor],
        size: int,
        device: torch.device,
        approximate: bool = False,
    ) -> None:
        self._model = model
        self.length = model.settings.length
        self.reads_times = model.settings.reads_times
        self.vectors = vectors
        self.size = size
        self.approximate = approximate
        self._device = device

    @torch.no_grad()
    def rank(
        self,
        histories: Sequences,
        at: np.ndarray | int,
        *,
        filter_seen: bool,
        k: int = 0,
        targets: np.ndarray | None = None,
        withheld: np.ndarray | None = None,
    ) -> Ranking:
        """The best `k` items after each history, asked for `at` that time, and the rank of its target.

        An item that the model does not know is -1. It is skipped in a history, and missed as a target.
        A history without a known item gets an empty list.
        """
        histories = histories.where(histories.items >= 0)
        usable = np.flatnonzero(histories.lengths)
        histories = histories.take(usable) if len(usable) < (users := len(histories)) else histories
        ranking = self.search(
            self._queries(histories.last(self.length), np.broadcast_to(at, users)[usable]),
            barred=histories if filter_seen else None,
            withheld=withheld,
            k=k,
            targets=None if targets is None else targets[usable],
        )
        return ranking.spread(usable, users)

    def search(
        self,
        queries: Tensor,
        *,
        barred: Sequences | None,
        withheld: np.ndarray | None,
        k: int,
        targets: np.ndarray | None = None,
    ) -> Ranking:
        """As `rank_catalogue`. A target's rank among all items takes an exact search."""
        if self.approximate and targets is None:
            return self._index.best(queries.cpu().numpy(), k, barred, withheld)
        return rank_catalogue(
            queries, self.vectors, self.size, barred=barred, withheld=withheld, k=k, targets=targets
        )

    @cached_property
    def _index(self) -> VectorIndex:
        return VectorIndex(self.vectors_of(np.arange(self.size)).cpu().numpy())

    def vectors_of(self, items: np.ndarray) -> Tensor:
        return self.vectors(self._tensor(items))

    @torch.inference_mode()
    def query(self, history: np.ndarray, ages: np.ndarray) -> Tensor:
        """`[width]`, after one history of known items. It needs no packing, which would double the time."""
        items = self.vectors(self._tensor(history[-self.length :]))
        positions = torch.arange(len(items) - 1, -1, -1, device=self._device).unsqueeze(0)
        packed = Packed(torch.zeros_like(positions), positions, self._tensor(ages[None, -self.length :]))
        return self._model.queries(items, packed, only=positions[0, :1])[0]

    def _queries(self, histories: Sequences, at: np.ndarray) -> Tensor:
        ids, numbers = np.unique(histories.items, return_inverse=True)
        items = self.vectors(self._tensor(ids))
        queries = items.new_empty(len(histories), items.shape[1])
        if not len(histories):
            return queries
        packing = Packing.of_histories(histories.lengths, self.length)
        inputs = packing.arrange(numbers, padding=0)
        ages = packing.arrange(ages_of(histories, at), padding=0) if self.reads_times else None
        size = max(_CHUNK_SLOTS[self._device.type] // packing.width, 1)
        chunk_of, slot_in_chunk = np.divmod(packing.lasts, size * packing.width)
        for chunk, start in enumerate(range(0, packing.rows, size)):
            rows, users = slice(start, start + size), np.flatnonzero(chunk_of == chunk)
            queries[self._tensor(users)] = self._model.queries(
                items.index_select(0, self._tensor(inputs[rows].ravel())),
                packing.packed(rows, ages).to(self._device),
                only=self._tensor(slot_in_chunk[users]),
            )
        return queries

    def _tensor(self, numbers: np.ndarray) -> Tensor:
        return torch.from_numpy(numbers.astype(np.int64)).to(self._device)


def load_retriever(
    weights: Artifact, embeddings: Artifact, device: torch.device, approximate: bool = False
) -> tuple[Retriever, pa.Array]:
    """From a checkpoint and its item embeddings, or a bundle as both. Also gives the ids of its items."""
    ids, stored = read_embeddings(embeddings)
    vectors = torch.from_numpy(stored).to(device)
    model = QueryModel.restored(NetworkSpec.of(weights.settings), load(weights.read(DENSE)), device)
    return Retriever(model, partial(vectors.index_select, 0), len(ids), device, approximate), ids
