"""Bringing numbers and vectors to a scale that a linear layer learns well from. NaN becomes zero."""

import numpy as np

_CHUNK_ROWS = 65_536
_SHRINKAGE = 0.05
"""Added to every variance, as a share of their mean, so that directions with only noise stay small."""


def whiten(vectors: np.ndarray) -> np.ndarray:
    """`[items, size]` as float16, centred, of nearly equal variance in all directions and of length near 1.

    The axes stay where they are (ZCA). Principal axes would swap and flip from one night's catalogue to the
    next, and a warm start could not use what its parent learned about them.
    """
    known = np.flatnonzero(~np.isnan(vectors[:, 0]))
    whitened = np.zeros(vectors.shape, dtype=np.float16)
    if len(known) < 2:
        return whitened
    chunks = np.split(known, range(_CHUNK_ROWS, len(known), _CHUNK_ROWS))
    mean = sum(vectors[rows].sum(0, dtype=np.float64) for rows in chunks) / len(known)
    scatter = sum((centred := vectors[rows] - mean).T @ centred for rows in chunks)
    variances, axes = np.linalg.eigh(scatter / len(known))
    if variances.max() <= 0:
        return whitened
    shrunk = variances + _SHRINKAGE * variances.mean()
    transform = (axes / np.sqrt(shrunk * (variances / shrunk).sum())) @ axes.T
    for rows in chunks:
        whitened[rows] = (vectors[rows] - mean) @ transform
    return whitened


def standardize(numbers: np.ndarray) -> np.ndarray:
    """`[items, 2]` as float16: the signed logarithm's standard score within ±5, and 1 if it is known."""
    known = ~np.isnan(numbers)
    scores = np.zeros(len(numbers))
    if known.any():
        logs = np.sign(numbers[known]) * np.log1p(np.abs(numbers[known]))
        scores[known] = ((logs - logs.mean()) / max(logs.std(), 1e-6)).clip(-5, 5)
    return np.column_stack([scores, known]).astype(np.float16)
