"""Approximate search by inner product, for many queries at once."""

import numpy as np
import torch

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.errors import DivergedError
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.evaluation.ranking import rank_catalogue

PROBE_SHARE = 0.08
_CLUSTERS = 500
"""At least, where there are items enough. Fewer and larger ones miss more for the same work."""
_FEWEST_IN_A_CLUSTER = 20
_SHORTLIST = 400
_WIDENINGS = (1, 8)
_MOST_PARTS = 128
"""FAISS adds up the parts' scores in 16 bits."""
_TRAINING_ROWS_PER_CLUSTER = 40
_CELLS_AT_ONCE = 2**19


class VectorIndex:
    """FAISS makes a shortlist from 4-bit codes in the query's best clusters, and that is scored exactly.

    A shortlist does not depend on what is left out, so withholding an item changes only the results that
    held it. Where too little of it is left, the search is widened, and in the end exact.
    """

    def __init__(self, vectors: np.ndarray, probe_share: float = PROBE_SHARE) -> None:
        """`vectors` are float32 `[items, width]`. The same vectors give the same index."""
        import faiss

        _require_finite(vectors)
        self._vectors, (size, width) = np.ascontiguousarray(vectors), vectors.shape
        clusters = max(min(max(round(size**0.5 / 2), _CLUSTERS), size // _FEWEST_IN_A_CLUSTER), 1)
        self._probes = round(max(probe_share, 2 * _SHORTLIST / max(size, 1)) * clusters)
        parts = min(-(-width // 2), _MOST_PARTS)
        self._index = faiss.index_factory(
            width, f"Pad{-(-width // parts) * parts},IVF{clusters},PQ{parts}x4fsr", faiss.METRIC_INNER_PRODUCT
        )
        inner = faiss.downcast_index(self._index.index)
        inner.cp.min_points_per_centroid = inner.pq.cp.min_points_per_centroid = 1
        inner.cp.max_points_per_centroid = _TRAINING_ROWS_PER_CLUSTER
        if size > _SHORTLIST:
            # Clusters by product would put together what points one way, whatever its length or its prior.
            inner.cp.spherical, inner.quantizer.metric_type = False, faiss.METRIC_L2
            self._index.train(self._vectors)
            self._index.add(self._vectors)
            inner.quantizer.metric_type = faiss.METRIC_INNER_PRODUCT

    def best(
        self, queries: np.ndarray, k: int, barred: Sequences | None = None, withheld: np.ndarray | None = None
    ) -> Ranking:
        """The `k` items with the highest product with each of `queries`, float32 `[users, width]`.

        `barred` has the items that each user must not get, and `withheld` (bool `[items]`) those that
        nobody gets.
        """
        _require_finite(queries)
        found, rows = Ranking.empty(len(queries), k), np.arange(len(queries) if k else 0)
        for widening in _WIDENINGS:
            if (depth := max(_SHORTLIST, 2 * k) * widening) >= len(self._vectors):
                break
            step = max(_CELLS_AT_ONCE // depth, 1)
            for own in (rows[start : start + step] for start in range(0, len(rows), step)):
                items = self._shortlist(queries[own], depth, widening)
                _drop(items, None if barred is None else barred.take(own), withheld)
                found.items[own], found.scores[own] = self._ordered(queries[own], items, k)
            rows = rows[found.items[rows, -1:].ravel() < 0]
        if len(rows):
            exact = self._exact(queries[rows], k, None if barred is None else barred.take(rows), withheld)
            found.items[rows], found.scores[rows] = exact
        return found

    def _shortlist(self, queries: np.ndarray, depth: int, widening: int) -> np.ndarray:
        import faiss

        options = faiss.SearchParametersIVF(nprobe=round(self._probes * widening**0.5))
        return self._index.search(queries, depth, params=options)[1]

    def _ordered(self, queries: np.ndarray, items: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        import faiss

        scores = np.empty(items.shape, np.float32)
        pointers = map(faiss.swig_ptr, (scores, queries, self._vectors, items))
        faiss.fvec_inner_products_by_idx(*pointers, queries.shape[1], *items.shape)  # -1 gets -inf.
        order = np.argsort(-scores, axis=1)[:, :k]
        return np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)

    def _exact(
        self, queries: np.ndarray, k: int, barred: Sequences | None, withheld: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """It reads only the items that are not withheld."""
        kept = np.arange(len(self._vectors)) if withheld is None else np.flatnonzero(~withheld)
        if barred is not None:
            barred = barred.where(np.isin(barred.items, kept))
            barred = Sequences(barred.users, barred.offsets, kept.searchsorted(barred.items), barred.times)
        found = rank_catalogue(
            torch.from_numpy(queries),
            lambda numbers: torch.from_numpy(self._vectors[kept[numbers.numpy()]]),
            len(kept),
            barred=barred,
            k=k,
        )
        return np.append(kept, -1)[found.items], found.scores


def _drop(items: np.ndarray, barred: Sequences | None, withheld: np.ndarray | None) -> None:
    """Puts -1 in their places."""
    if withheld is not None:
        items[withheld[items]] = -1
    if barred is not None:
        items.sort(axis=1)
        keys = (np.arange(len(items))[:, None] << 32) + items
        theirs = (np.arange(len(items)).repeat(barred.lengths) << 32) + barred.items
        places = keys.ravel().searchsorted(theirs).clip(max=keys.size - 1)
        items.flat[places[keys.flat[places] == theirs]] = -1


def _require_finite(vectors: np.ndarray) -> None:
    if not np.isfinite(vectors).all():
        raise DivergedError("The model's scores are not finite (NaN or infinite), so nothing can be ranked.")
