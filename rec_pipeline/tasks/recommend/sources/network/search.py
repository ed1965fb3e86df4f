"""Finding the items whose vectors score highest with queries, in the way that suits the caller."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.evaluation.ranking import rank_catalogue
from rec_pipeline.serving.search import Search, build_search
from rec_pipeline.serving.vector_index import PROBE_SHARE, VectorIndex
from rec_pipeline.tasks.recommend.sources.pairs import Pairs

NIGHTLY_FAISS = FaissSearch(kind="faiss", probe_share=PROBE_SHARE)
"""What `recommend.search: faiss` means."""
_PAIRS_AT_ONCE = 2**13


@dataclass(frozen=True)
class ItemSearch:
    """Among `size` items, numbered from 0."""

    vectors: Callable[[Tensor], Tensor]
    size: int
    device: torch.device
    method: ExactSearch | FaissSearch | None = None
    """With one, all vectors are held in the form that makes a single query quick. Without, they are read a
    tile at a time and equally often whatever is asked, so `vectors` may be a collective over ranks."""

    def among(self, vectors: Callable[[Tensor], Tensor], size: int) -> Self:
        return replace(self, vectors=vectors, size=size)

    def best(
        self,
        queries: Tensor,
        k: int,
        barred: Sequences | None,
        withheld: np.ndarray | None,
        targets: np.ndarray | None = None,
    ) -> Ranking:
        """As `rank_catalogue`. A target's rank among all items takes an exact search."""
        if targets is None and isinstance(self.method, FaissSearch):
            return self._index.best(queries.cpu().numpy(), k, barred, withheld)
        if targets is None and self.method and len(queries) == 1:
            allowed = np.ones(self.size, bool) if withheld is None else ~withheld
            allowed[[] if barred is None else barred.items] = False
            found, (items, scores) = Ranking.empty(1, k), self._single(queries[0].numpy(), k, allowed)
            found.items[0, : len(items)], found.scores[0, : len(items)] = items, scores
            return found
        return rank_catalogue(
            queries, self.vectors, self.size, barred=barred, withheld=withheld, k=k, targets=targets
        )

    def products(self, queries: Tensor, pairs: Pairs) -> np.ndarray:
        """Of each pair's query and item."""
        if self.method and len(queries) == 1 and queries.is_cpu:  # Each call of torch's delays a request.
            return torch.linalg.vecdot(queries, torch.from_numpy(self._matrix[pairs.items])).numpy()
        if self.method:
            vectors, places = self._held, pairs.items
        else:
            items, places = np.unique(pairs.items, return_inverse=True)
            vectors = self.vectors(torch.from_numpy(items).to(self.device))
        chunks = (torch.from_numpy(one).to(self.device).split(_PAIRS_AT_ONCE) for one in (pairs.rows, places))
        products = [
            torch.linalg.vecdot(queries.index_select(0, rows), vectors.index_select(0, items))
            for rows, items in zip(*chunks, strict=True)
        ]
        return torch.cat(products).cpu().numpy()

    @cached_property
    def _held(self) -> Tensor:
        return self.vectors(torch.arange(self.size, device=self.device))

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self._held.cpu().numpy()

    @cached_property
    def _index(self) -> VectorIndex:
        assert isinstance(self.method, FaissSearch)
        return VectorIndex(self._matrix, self.method.probe_share)

    @cached_property
    def _single(self) -> Search:
        return build_search(self._matrix, ExactSearch())
