"""Dropping repeated events, and rare users and items."""

from functools import partial

import numpy as np

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.tasks.recommend.dataset.spool import Spool


def without_duplicates(rows: Sequences) -> Sequences:
    """Keeps the first of the events that agree in user, item, time and type. No row may be empty."""
    new_moment = np.ones(len(rows.times), dtype=bool)
    new_moment[1:] = rows.times[1:] != rows.times[:-1]
    new_moment[rows.offsets[:-1]] = True
    keys = np.cumsum(new_moment) << 32 | rows.items
    if "types" in rows.columns:
        keys = np.unique(keys, return_inverse=True)[1] << 16 | rows.columns["types"].view(np.uint16)
    keep = np.zeros(len(rows.times), dtype=bool)
    keep[np.unique(keys, return_index=True)[1]] = True
    return rows.where(keep)


def keep_core(spool: Spool, min_user_events: int, min_item_events: int) -> None:
    """Leaves the largest set of events in which every user and every item has enough of them."""
    if min_user_events == min_item_events == 1:
        return
    # Dropping an item can make a user rare, which can make another item rare, so this goes round until
    # nothing changes. The users follow from the items within each chunk.
    items = np.ones(spool.item_rows, dtype=bool)
    while True:
        core = partial(_core_events, items=items, min_user_events=min_user_events)
        counts = np.zeros(spool.item_rows, dtype=np.int64)
        for rows in spool:
            np.add.at(counts, rows.items[core(rows)], 1)
        if not np.any((counts > 0) & (counts < min_item_events)):
            break
        items = counts >= min_item_events
    spool.rewrite(lambda rows: rows.where(core(rows)))


def _core_events(rows: Sequences, items: np.ndarray, min_user_events: int) -> np.ndarray:
    on_core_item = items[rows.items]
    return on_core_item & np.repeat(rows.count(on_core_item) >= min_user_events, rows.lengths)
