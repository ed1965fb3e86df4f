import numpy as np

from rec_pipeline.data.sequences import Sequences


def sequences(lists):
    items = np.array([item for row in lists for item in row], dtype=np.int32)
    offsets = np.cumsum([0, *map(len, lists)])
    return Sequences(np.arange(len(lists), dtype=np.int32), offsets, items, np.zeros(len(items), np.int64))
