"""Rows without a user or an item: a guest's order and a page view are ordinary, a stray gap is damage."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from rec_pipeline.data.reading.table import flags

_COMMON_SHARE = 0.01
_FEWEST_WITHOUT_ITEM = 5


class Gaps:
    """A gap is ordinary if its row has a type or an order, and once gaps have been common in the file."""

    def __init__(self) -> None:
        self._users_common = self._items_common = False

    def ordinary(
        self, no_user: np.ndarray, no_item: np.ndarray, extras: Mapping[str, pa.Array]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of the next rows, those that rightly lack a user, and those that rightly lack an item."""
        if not (gaps := np.count_nonzero(no_user | no_item)):
            return no_user, no_item
        if gaps > _COMMON_SHARE * len(no_user):
            self._users_common = True
            self._items_common |= int(no_item.sum()) >= _FEWEST_WITHOUT_ITEM
        described = np.zeros(len(no_user), bool)
        for name in extras.keys() & {"types", "orders"}:
            described |= flags(extras[name].is_valid())
        return no_user & (described | self._users_common), no_item & (described | self._items_common)
