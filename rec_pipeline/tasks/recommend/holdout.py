"""The users who get the trending list instead of their own, so that the lift can be measured."""

import hashlib

import numpy as np
import pyarrow as pa


def in_holdout(user_ids: pa.Array, share: float) -> np.ndarray:
    """Marks them by a hash of the id, which must never change. A larger share keeps those of a smaller one.

    >>> in_holdout(pa.array(["ann", "bob", "cy", None]), 0.5).tolist()
    [False, False, True, False]
    """
    if not share:
        return np.zeros(len(user_ids), bool)
    return np.array([user is not None and _place(user) < share for user in user_ids.to_pylist()], bool)


def _place(user_id: str) -> float:
    """Uniform between 0 and 1."""
    return int.from_bytes(hashlib.sha256(b"rec-pipeline holdout " + user_id.encode()).digest()[:6]) / 2**48
