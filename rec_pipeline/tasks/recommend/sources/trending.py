"""The same items for everyone, by a decayed count of distinct users. No one user can make an item trend."""

import numpy as np

from rec_pipeline.data.sequences import DAY
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query
from rec_pipeline.tasks.recommend.sources.counted import UNIT, Arrays, CountedSource, Cut, Past
from rec_pipeline.tasks.recommend.sources.pairs import Pairs
from rec_pipeline.tasks.recommend.sources.popular import PopularSource

_HALF_LIVES = {"1h": 1 / 24, "5h": 0.2, "1d": 1, "3d": 3, "7d": 7, "30d": 30, "90d": 90}
_RATIOS = (("5h", "3d"), ("1d", "7d"), ("3d", "30d"), ("7d", "90d"))
_PROPOSED = {"1d": 25, "7d": 25, "30d": 20}
_TRIED_ITEMS = 10


class Trending(CountedSource):
    """Alone, it counts at the half-life that would have done best over the last period before the cut."""

    name = "trending"

    def __init__(self, cut: Cut, arrays: Arrays) -> None:
        super().__init__(cut, arrays)
        self.all_time = PopularSource(arrays["users"])
        self.recent = PopularSource(arrays["chosen"], arrays["users"])
        self._views = {name: PopularSource(arrays[f"users_{name}"], arrays["users"]) for name in _PROPOSED}
        self._features = _item_features(arrays)
        self._by_item = np.column_stack(list(self._features.values()))

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        def counts(time: str, prefix: str) -> str:
            sums = (
                f"sum({past.decayed(time, days)}) / {UNIT} AS {prefix}_{n}" for n, days in _HALF_LIVES.items()
            )
            return ", ".join(sums)

        time, horizon = past.cut.time, past.cut.horizon_days
        found = past.by_item(f"""
            SELECT item, count(*) AS users, {counts("last", "users")}, {counts("last_target", "targets")}
            FROM had GROUP BY item
        """)
        found = {name: np.nan_to_num(values) for name, values in found.items()}
        found |= past.by_item(f"""
            SELECT item, ({time} - min(first)) / {DAY} AS first_age, ({time} - max(last)) / {DAY} AS last_age,
                sum(least(events, 5))::DOUBLE / (count(*) + 2) AS events_a_user
            FROM had GROUP BY item
        """)
        found |= past.by_item(f"""
            SELECT item, avg(price) AS price, avg(price) FILTER (time >= {time - horizon * DAY}) AS last_price
            FROM (SELECT item, time, TRY_CAST(value AS DECIMAL(18, 4)) AS price, value FROM past)
            WHERE isfinite(value) GROUP BY item
        """)
        crowd = _crowd(past.decayed("last_target", _HALF_LIVES[_best_half_life(past)]))
        [chosen] = past.by_item(f"SELECT item, {crowd} / {UNIT} FROM had GROUP BY item").values()
        found["chosen"] = np.nan_to_num(chosen)
        unused = {f"targets_{name}" for name in _HALF_LIVES} - {"targets_3d", "targets_30d"}
        return {name: values for name, values in found.items() if name not in unused}

    def candidates(self, query: Query, k: int) -> Ranking:
        return self.recent.candidates(query, k)

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        views = {f"trending_{name}": one.items(query, _PROPOSED[name]) for name, one in self._views.items()}
        return {self.name: self.recent.items(query, 30)} | views

    def features(self, query: Query, pairs: Pairs) -> Features:
        own, found = query.own, dict(zip(self._features, self._by_item.take(pairs.items, 0).T, strict=True))
        sizes = np.maximum(own.distinct, 1)

        def usual(values: np.ndarray) -> np.ndarray:
            """The geometric mean over the user's own items."""
            logs = np.bincount(own.pairs.rows, np.log(np.fmax(values, 1e-9)), own.users)
            return np.exp(logs / sizes)[pairs.rows]

        popularity = usual(self._features["item_share_of_users"][own.pairs.items])
        return found | {
            "user_usual_share": popularity,
            "item_share_over_the_users": found["item_share_of_users"] / popularity,
            "user_usual_item_age": usual(
                np.maximum(self.arrays["first_age"][own.pairs.items] - own.first_age, 0.01)
            ),
            "item_age_at_last_visit": found["item_first_age"] - own.idle_days[pairs.rows],
        }


def _crowd(weight: str) -> str:
    """SQL for a sum in which no user weighs more than all others. In a quiet hour, one would top the list."""
    return f"least(sum({weight}), 2 * (sum({weight}) - max({weight})))::DOUBLE"


def _best_half_life(past: Past) -> str:
    """The one whose top items, a period ago, were then had by the most users. Ties go to the longer."""
    start = past.cut.time - past.cut.horizon_days * DAY
    sums = (f'{_crowd(past.decayed("time", days, start))} AS "{n}"' for n, days in _HALF_LIVES.items())
    before = past.by_item(f"""
        SELECT item, {", ".join(sums)}
        FROM (SELECT item, max(time) AS time FROM past WHERE is_target AND time < {start} GROUP BY user, item)
        GROUP BY item
    """)
    [since] = past.by_item(
        f"SELECT item, count(*) FROM had WHERE last_target >= {start} GROUP BY item"
    ).values()

    def gain(name: str) -> float:
        top = np.argsort(-np.nan_to_num(before[name]), kind="stable")[:_TRIED_ITEMS]
        return np.nansum(since[top] * (before[name][top] > 0) / np.log2(np.arange(len(top)) + 2))

    return max(reversed(_HALF_LIVES), key=gain)


def _item_features(arrays: Arrays) -> Features:
    """Shares and ratios, which mean the same at every cut however the shop has grown."""
    counts = {name: values for name, values in arrays.items() if name.startswith(("users", "targets"))}
    shares = {name: values / max(values.sum(), 1e-9) for name, values in counts.items()}
    found = {f"item_share_of_{name}": values for name, values in shares.items() if name.startswith("users")}
    for short, long in _RATIOS:
        found[f"item_rise_{short}_over_{long}"] = shares[f"users_{short}"] / (shares[f"users_{long}"] + 1e-9)
    for name in ("3d", "30d"):
        if not np.array_equal(counts[f"targets_{name}"], counts[f"users_{name}"]):
            found[f"item_share_of_targets_{name}"] = shares[f"targets_{name}"]
    if not np.isnan(arrays["price"]).all():
        usual = np.where(arrays["price"] > 0, arrays["price"], np.nan)
        found |= {"item_value": arrays["price"], "item_value_change": arrays["last_price"] / usual}
    return found | {f"item_{name}": arrays[name] for name in ("first_age", "last_age", "events_a_user")}
