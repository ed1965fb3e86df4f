"""Finding the items whose vectors score highest with one query: exactly, or through FAISS."""

from typing import Protocol

import numpy as np
import torch

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.errors import InputError

_TRAINING_ROWS_PER_CLUSTER = 40

Found = tuple[np.ndarray, np.ndarray]


class Search(Protocol):
    def __call__(self, query: np.ndarray, count: int, allowed: np.ndarray | None = None) -> Found:
        """At most `count` of the rows that `allowed` marks, best first, and their scores."""


def build_search(vectors: np.ndarray, settings: ExactSearch | FaissSearch) -> Search:
    return (
        _faiss(vectors, settings) if isinstance(settings, FaissSearch) and len(vectors) else _exact(vectors)
    )


def recall(search: Search, vectors: np.ndarray, queries: np.ndarray, k: int = 10) -> float:
    """The share of exact search's top `k` that `search` finds."""
    exact = _exact(vectors)
    found = [np.isin(exact(query, k)[0], search(query, k)[0]) for query in queries]
    return float(np.concatenate(found).mean())


def _exact(vectors: np.ndarray) -> Search:
    matrix = torch.from_numpy(vectors)

    def search(query: np.ndarray, count: int, allowed: np.ndarray | None = None) -> Found:
        # numpy's own product starts threads that spin, and take the cores from other requests.
        scores = torch.mv(matrix, torch.from_numpy(query)).numpy()
        rows = np.arange(len(scores)) if allowed is None else allowed.nonzero()[0]
        if len(rows) > count > 0:
            own = scores if allowed is None else scores[rows]
            rows = rows[own >= np.partition(own, -count)[-count]]
        rows = rows[np.argsort(-scores[rows], kind="stable")[:count]]
        return rows, scores[rows]

    return search


def _faiss(vectors: np.ndarray, settings: FaissSearch) -> Search:
    try:
        import faiss
    except ImportError:
        raise InputError("serve.search.kind=faiss needs faiss. Install rec-pipeline[faiss].") from None
    clusters = max(min(round(len(vectors) ** 0.5), len(vectors) // _TRAINING_ROWS_PER_CLUSTER), 1)
    index = faiss.index_factory(vectors.shape[1], f"IVF{clusters},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, 4 * _TRAINING_ROWS_PER_CLUSTER
    index.train(vectors)
    index.add(vectors)

    def search(query: np.ndarray, count: int, allowed: np.ndarray | None = None) -> Found:
        among = (
            {}
            if allowed is None
            else {"sel": faiss.IDSelectorBitmap(np.packbits(allowed, bitorder="little"))}
        )
        count, probes = min(count, len(vectors)), max(round(settings.probe_share * clusters), 1)
        while True:  # The clusters that were searched can hold too few items.
            options = faiss.SearchParametersIVF(nprobe=min(probes, clusters), **among)
            [scores], [rows] = index.search(query[None], count, params=options)
            if rows[-1] >= 0 or probes >= clusters:
                return rows[rows >= 0], scores[rows >= 0]
            probes *= 2

    return search
