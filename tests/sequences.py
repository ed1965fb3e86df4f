import numpy as np

from rec_pipeline.data.lanes import places
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.stream import GlobalBatch


def sequences(lists):
    items = np.array([item for row in lists for item in row], dtype=np.int32)
    offsets = np.cumsum([0, *map(len, lists)])
    return Sequences(np.arange(len(lists), dtype=np.int32), offsets, items, np.zeros(len(items), np.int64))


def share_of(histories, rank=0, ranks=1, epoch=0):
    """The arguments of a rank's collate, for a batch that is these histories."""
    own = histories.take(places(rank, ranks, len(histories)))
    return own, GlobalBatch(epoch, size=len(histories), common=histories)
