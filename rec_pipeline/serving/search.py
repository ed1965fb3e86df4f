"""Finding the items whose vectors score highest with one query: exactly, or through FAISS."""

from typing import Protocol

import numpy as np
import torch

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.serving.vector_index import VectorIndex

Found = tuple[np.ndarray, np.ndarray]
_NARROW = 0.2
"""Where a smaller share of the rows is allowed, copying those out is quicker than scoring all."""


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
        rows, vector = (
            np.arange(len(vectors)) if allowed is None else allowed.nonzero()[0],
            torch.from_numpy(query),
        )
        # numpy's own product starts threads that spin, and take the cores from other requests.
        if len(rows) < _NARROW * len(vectors):
            scores = torch.mv(torch.from_numpy(vectors.take(rows, 0)), vector).numpy()
        else:
            scores = torch.mv(matrix, vector).numpy()[rows]
        best = np.arange(len(rows))
        if len(rows) > count > 0:
            best = best[scores >= np.partition(scores, -count)[-count]]
        best = best[np.argsort(-scores[best], kind="stable")[:count]]
        return rows[best], scores[best]

    return search


def _faiss(vectors: np.ndarray, settings: FaissSearch) -> Search:
    index = VectorIndex(vectors, settings.probe_share)

    def search(query: np.ndarray, count: int, allowed: np.ndarray | None = None) -> Found:
        found = index.best(query[None], min(count, len(vectors)), None, None if allowed is None else ~allowed)
        return found.items[found.items >= 0], found.scores[found.items >= 0]

    return search
