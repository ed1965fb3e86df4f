"""The same items for everyone, by a decayed count of distinct users. No one user can make an item trend."""

from collections.abc import Collection

import numpy as np

from rec_pipeline.data.sequences import DAY
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query
from rec_pipeline.tasks.recommend.sources.counted import Arrays, CountedSource, Cut, Past
from rec_pipeline.tasks.recommend.sources.pair_log import Had
from rec_pipeline.tasks.recommend.sources.pairs import Pairs
from rec_pipeline.tasks.recommend.sources.popular import PopularSource

_HALF_LIVES = {"1h": 1 / 24, "5h": 0.2, "1d": 1, "3d": 3, "7d": 7, "30d": 30, "90d": 90}
_RATIOS = (("5h", "3d"), ("1d", "7d"), ("3d", "30d"), ("7d", "90d"))
_OF_TARGETS = ("3d", "30d")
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
        def values(had: Had) -> dict[str, np.ndarray | float]:
            found = {f"users_{name}": past.decayed(had["last"], days) for name, days in _HALF_LIVES.items()}
            for name in _OF_TARGETS:
                found[f"targets_{name}"] = past.decayed(had["last_target"], _HALF_LIVES[name])
            return {**found, "users": 1.0, "events": np.minimum(had["events"], 5)}

        time, horizon, found = past.cut.time, past.cut.horizon_days, past.totals(values)
        times = past.totals(lambda had: {"first": -had["first"], "last": had["last"]}, np.maximum)
        for name, own in {
            "first_age": (time + times["first"]) / DAY,
            "last_age": (time - times["last"]) / DAY,
            "events_a_user": found.pop("events") / (found["users"] + 2),
        }.items():
            found[name] = np.where(found["users"] > 0, own, np.nan)
        found |= dict.fromkeys(["price", "last_price"], np.full(past.cut.items, np.nan))
        if "value" in past.columns:
            found |= past.by_item(f"""
                SELECT item, avg(price) AS price,
                    avg(price) FILTER (time >= {time - horizon * DAY}) AS last_price
                FROM (SELECT item, time, TRY_CAST(value AS DECIMAL(18, 4)) AS price, value FROM past)
                WHERE isfinite(value) GROUP BY item
            """)
        [found["chosen"]] = _crowds(past, [_best_half_life(past)], time).values()
        return {name: own.astype(np.float32) for name, own in found.items()}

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


def _crowds(past: Past, names: Collection[str], time: int) -> dict[str, np.ndarray]:
    """By half-life: the items' users with a target before that time.

    No user weighs more than all others together. In a quiet hour, one would top the list.
    """

    def weights(times: np.ndarray) -> dict[str, np.ndarray]:
        return {name: past.decayed(times, _HALF_LIVES[name], time) for name in names}

    [latest] = past.totals(lambda had: {"latest": had["last_target"]}, np.maximum, time).values()
    sums, most = past.totals(lambda had: weights(had["last_target"]), time=time), weights(latest)
    return {name: np.minimum(own, 2 * (own - most[name])).astype(np.float32) for name, own in sums.items()}


def _best_half_life(past: Past) -> str:
    """The one whose top items, a period ago, were then had by the most users. Ties go to the longer."""
    start = past.cut.time - past.cut.horizon_days * DAY
    before = _crowds(past, _HALF_LIVES, start)
    [since] = past.totals(lambda had: {"users": had["last_target"] >= start}).values()

    def gain(name: str) -> float:
        top = np.argsort(-before[name], kind="stable")[:_TRIED_ITEMS]
        return np.sum(since[top] * (before[name][top] > 0) / np.log2(np.arange(len(top)) + 2))

    return max(reversed(_HALF_LIVES), key=gain)


def _item_features(arrays: Arrays) -> Features:
    """Shares and ratios, which mean the same at every cut however the shop has grown."""
    counts = {name: values for name, values in arrays.items() if name.startswith(("users", "targets"))}
    shares = {name: values / max(values.sum(), 1e-9) for name, values in counts.items()}
    found = {f"item_share_of_{name}": values for name, values in shares.items() if name.startswith("users")}
    for short, long in _RATIOS:
        found[f"item_rise_{short}_over_{long}"] = shares[f"users_{short}"] / (shares[f"users_{long}"] + 1e-9)
    for name in _OF_TARGETS:
        if not np.array_equal(counts[f"targets_{name}"], counts[f"users_{name}"]):
            found[f"item_share_of_targets_{name}"] = shares[f"targets_{name}"]
    if not np.isnan(arrays["price"]).all():
        usual = np.where(arrays["price"] > 0, arrays["price"], np.nan)
        found |= {"item_value": arrays["price"], "item_value_change": arrays["last_price"] / usual}
    return found | {f"item_{name}": arrays[name] for name in ("first_age", "last_age", "events_a_user")}
