"""What the priors read. Training and scoring both get it from here."""

from collections.abc import Collection

import numpy as np

from rec_pipeline.tasks.recommend.sources.counted import Arrays
from rec_pipeline.tasks.recommend.sources.own_items import OwnItems

HALF_LIVES = {
    "users_5h": 0.2,
    "users_1d": 1,
    "users_3d": 3,
    "users_7d": 7,
    "users_30d": 30,
    "users_90d": 90,
    "users": np.inf,
}
"""In days, by the name that `Trending` gives such a count of an item's users."""
THIS_WEEK = list(HALF_LIVES).index("users_7d")
IS_NEW = -1
"""Like `THIS_WEEK`, a column of `item_features`. It marks the items without an event."""
ITEM_FEATURES = len(HALF_LIVES) + 3
OWN_FEATURES = 14
LOG_SCALE = 2
"""Logarithms are divided by this, which brings them near the range that a small network starts from."""

_FLOOR = 0.01
_MATURE_PERIODS = 4
_OWN_HALF_LIVES = (0.25, 1, 4, 16, np.inf)
"""In periods."""


def item_features(counts: Arrays, horizon_days: int) -> np.ndarray:
    """float32 `[items, ITEM_FEATURES]`, from the `HALF_LIVES` counts and the `first_age` at one cut.

    A count is taken against that of the typical event's item, so it means the same however the shop grows.
    """
    columns = []
    for name in HALF_LIVES:
        users = counts[name].astype(np.float64)
        typical = max(float(users @ users / max(users.sum(), 1e-9)), 1e-9)
        columns.append(np.log(users / typical + _FLOOR) / LOG_SCALE)
    is_new, ages = np.isnan(counts["first_age"]), np.nan_to_num(counts["first_age"])
    mature = max(min(_MATURE_PERIODS * horizon_days, float(ages.max(initial=0))), 1e-9)
    return np.column_stack([*columns, np.exp2(-ages), np.minimum(ages / mature, 1), is_new]).astype(
        np.float32
    )


def own_features(own: OwnItems, horizon_days: int, target_types: Collection[int] | None) -> np.ndarray:
    """float32 `[pairs, OWN_FEATURES]`: how often and how lately a user has had an item, and anything."""
    rows, days = own.pairs.rows, own.days()
    types = own.column("types", 0)
    is_target = np.ones(len(types)) if target_types is None else np.isin(types, list(target_types))
    counts = [
        *(own.days(periods * horizon_days) for periods in _OWN_HALF_LIVES),
        own.total(np.ones(len(types))),
        own.total(is_target),
        own.later_baskets,
        own.last_age,
        own.first_age,
        own.idle_days[rows],
        own.active_days[rows],
        own.distinct[rows],
    ]
    found = np.log1p(np.array([*counts, days], np.float32)) / LOG_SCALE
    found[-1] = days / own.active_days[rows]
    return found.T
