"""Rows without a user or an item: a guest's order and a page view are ordinary, a stray gap is damage."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from rec_pipeline.data.reading.table import flags
from rec_pipeline.data.sequences import DAY

_COMMON_SHARE = 0.01
_COMMON_SHARE_OF_A_DAY = 0.1
_FEWEST = 5


class Gaps:
    """A gap is ordinary if its row has a type or an order, and once gaps have been common in the file."""

    def __init__(self, in_lists: bool) -> None:
        """Where the items are `in_lists`, an empty one is always ordinary."""
        self._users_common, self._items_common = False, in_lists

    def ordinary(
        self, no_user: np.ndarray, no_item: np.ndarray, times: np.ndarray, extras: Mapping[str, pa.Array]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of the next rows, those that rightly lack a user, and those that rightly lack an item."""
        if not (gaps := no_user | no_item).any():
            return no_user, no_item
        if not (self._users_common and self._items_common) and _are_common(gaps, times):
            self._users_common = True
            self._items_common |= int(no_item.sum()) >= _FEWEST
        described = np.zeros(len(no_user), bool)
        for name in extras.keys() & {"types", "orders"}:
            described |= flags(extras[name].is_valid())
        return no_user & (described | self._users_common), no_item & (described | self._items_common)


def _are_common(gaps: np.ndarray, times: np.ndarray) -> bool:
    """Among all these rows, or on one day: as rejects, that day's would vanish in a long log's share."""
    if gaps.mean() > _COMMON_SHARE:
        return True
    days = np.unique(times // DAY, return_inverse=True)[1]
    counts = np.bincount(days, gaps)
    return bool(((counts >= _FEWEST) & (counts > _COMMON_SHARE_OF_A_DAY * np.bincount(days))).any())
