"""A small synthetic shop with repeats, trends, baskets and views."""

import numpy as np
import pandas as pd

DAY = 86_400
START = 19_723 * DAY
"""2024-01-01, in Unix seconds. The log has 57 days."""

_AISLES = ("bread", "cheese", "fruit", "tea", "soap", "wine", "fish", "rice")
_STAPLES = 96
"""The items that are on sale throughout. From then on, one more is launched every other day."""
UNSOLD = "unsold"
"""In the catalogue, and without events."""


def item(number: int) -> str:
    return f"item-{number:03}"


def catalogue() -> pd.DataFrame:
    """It lacks every other item that is launched."""
    numbers = [number for number in range(_STAPLES + 29) if number < _STAPLES or number % 2]
    rows = [(item(n), f"{_AISLES[n % 8]} of brand{n % 5}", _AISLES[n % 8], 1 + n % 7) for n in numbers]
    return pd.DataFrame(
        [*rows, (UNSOLD, "tea of brand3", "tea", 4)], columns=["item_id", "title", "category", "price"]
    )


def events(users: int = 300) -> pd.DataFrame:
    """A user buys favourites, from one aisle, what has just been launched, and what was viewed last time."""
    random = np.random.default_rng(0)
    rows: list[tuple[object, ...]] = []
    for user in range(users):
        aisle = np.arange(user % 8, _STAPLES, 8)
        favourites, viewed = (_STAPLES * random.random(3) ** 2).astype(int), np.zeros(0, int)
        first = max(int(random.integers(-150, 57)), 0) if user % 50 else 56
        for day in (day for day in range(first, 57) if day == first or random.random() < 0.15):
            time, order = START + day * DAY + random.integers(8 * 3600, 18 * 3600), f"order-{user}-{day}"
            launched = _STAPLES + max(day // 2 - int(random.integers(3)), 0)
            wanted = np.array([*favourites, launched, *random.choice(aisle, 2), *viewed])
            for one in np.unique(
                wanted[random.random(len(wanted)) < [0.25] * 3 + [0.45] * 3 + [0.7] * len(viewed)]
            ):
                rows.append((f"user-{user:03}", item(one), time, "Purchase", 1 + one % 3, 1 + one % 7, order))
            viewed = random.choice(_STAPLES, 1)
            rows.append((f"user-{user:03}", item(viewed[0]), time + 60, "View", None, None, None))
    columns = ["user_id", "item_id", "timestamp", "event_type", "quantity", "price", "order_id"]
    return pd.DataFrame(rows, columns=columns)
