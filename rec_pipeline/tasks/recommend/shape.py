"""What a list is to look like: its kind, a cap on each category, and places for new items."""

from dataclasses import dataclass

import numpy as np

from rec_pipeline.config.outputs import ListKind, RecommendSettings
from rec_pipeline.tasks.recommend.filters import ItemFilters


@dataclass(frozen=True, eq=False)
class Cap:
    categories: np.ndarray
    """int `[items]`, with -1 for an item that counts for none."""
    most: int


@dataclass(frozen=True, eq=False)
class Quota:
    items: np.ndarray
    """bool `[items]`: the new ones."""
    share: float


@dataclass(frozen=True)
class Shape:
    kind: ListKind = "for_you"
    cap: Cap | None = None
    quota: Quota | None = None
    explained: bool = False
    """Whether each item gets a reason."""


def shape_of(settings: RecommendSettings, filters: ItemFilters, users: np.ndarray) -> Shape:
    """The cap and the quota of these settings. `users` counts those who have had each item."""
    diversity, new = settings.diversity, settings.new_items
    return Shape(
        cap=Cap(filters.categories(diversity.column), diversity.max_items) if diversity else None,
        quota=Quota(users <= new.max_users, new.share) if new else None,
    )


def arrange(pool: np.ndarray, k: int, cap: Cap | None, is_new: np.ndarray, share: float) -> np.ndarray:
    """Takes each user's list from a `pool` of items `[users, any]`, and gives the columns, with -1 for none.

    Each place gets the first item that is left and within the cap. If the list so far has less than its
    share of the cells that `is_new` marks, it gets the first of those. So no place depends on `k`.

    >>> cap = Cap(np.array([0, 0, 0, 1, 1]), most=2)
    >>> arrange(np.array([[0, 1, 2, 3, 4]]), 4, cap, np.array([[0, 0, 0, 0, 1]], bool), 0.5).tolist()
    [[0, 4, 1, 3]]
    """
    users, left = np.arange(len(pool)), pool >= 0
    categories = cap.categories[pool] if cap else None
    listed_alike, listed_new = np.zeros(pool.shape, np.int32), np.zeros(len(pool), int)
    columns = np.full((len(pool), k), -1)
    for place in range(k):
        owed = left & is_new & (listed_new < int((place + 1) * share + 1e-9))[:, None]
        chosen = np.where(owed.any(1), owed.argmax(1), left.argmax(1))
        if not (found := left[users, chosen]).any():
            break
        columns[:, place] = np.where(found, chosen, -1)
        listed_new += is_new[users, chosen]
        left &= pool != pool[users, chosen, None]
        if cap and categories is not None:
            listed_alike += (categories == categories[users, chosen, None]) & (categories >= 0)
            left &= listed_alike < cap.most
    return columns
