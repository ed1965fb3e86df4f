"""Translating between the ids that users see and the numbers of a vocabulary."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def numbers_in(ids: pa.Array | pa.ChunkedArray, vocabulary: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Each id's row in the vocabulary, or -1: int64."""
    return pc.index_in(ids, vocabulary).fill_null(-1).cast(pa.int64()).to_numpy()
