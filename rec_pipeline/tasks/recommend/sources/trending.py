"""The same items for everyone, by a decayed count of distinct users. No one user can make an item trend."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import DAY
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query
from rec_pipeline.tasks.recommend.sources.counted import THREADS, Arrays, CountedSource, Cut, Past
from rec_pipeline.tasks.recommend.sources.pair_log import Had
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores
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
        return next(cls.fit_each([past]))

    @classmethod
    def fit_each(cls, pasts: Sequence[Past]) -> Iterator[Arrays]:
        """A cut also needs the tally of a period before, which is mostly that of another cut."""
        latest, by_time = pasts[-1], {past.cut.time: past for past in pasts}
        period, waiting = latest.cut.horizon_days * DAY, {}
        times = sorted({*by_time, *(time - period for time in by_time)})
        for time, tally in zip(times, prefetched(partial(_tally, latest), times, THREADS), strict=True):
            crowds = _crowds(latest, tally, time)
            if time + period in by_time:
                waiting[time + period] = crowds
            if past := by_time.get(time):
                chosen = crowds[_best_half_life(waiting.pop(time), tally["lately"])]
                yield _arrays(past, tally | {"chosen": chosen}, latest.numbers[past.dataset_numbers])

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


def _tally(past: Past, time: int) -> dict[str, np.ndarray]:
    """All that is counted for each item before that time, in one pass."""
    kinds = {"users": "last"} | ({} if past.cut.target_types is None else {"targets": "last_target"})

    def values(had: Had) -> dict[str, np.ndarray | float]:
        return {
            **{
                f"{kind}_{name}": past.decayed(had[column], days, time)
                for kind, column in kinds.items()
                for name, days in _HALF_LIVES.items()
            },
            "users": 1.0,
            "events": np.minimum(had["events"], 5),
            "lately": had["last_target"] >= time - past.cut.horizon_days * DAY,
            "first": -had["first"],
            **{column: had[column] for column in kinds.values()},
        }

    found = past.totals(values, time, highest=("first", "last", "last_target"))
    without_types = {f"targets_{name}": found[f"users_{name}"] for name in _HALF_LIVES}
    return without_types | {"last_target": found["last"]} | found


def _arrays(past: Past, tally: Arrays, places: np.ndarray) -> Arrays:
    """`places` are those of the cut's items with events in the tally."""
    time, horizon, others = past.cut.time, past.cut.horizon_days, (0, past.cut.items - len(places))
    counts = [*(f"users_{name}" for name in _HALF_LIVES), *(f"targets_{name}" for name in _OF_TARGETS)]
    found = {name: np.pad(tally[name][places], others) for name in (*counts, "users", "chosen")}
    for name, own in {
        "first_age": (time + tally["first"]) / DAY,
        "last_age": (time - tally["last"]) / DAY,
        "events_a_user": tally["events"] / (tally["users"] + 2),
    }.items():
        found[name] = np.pad(own[places], others, constant_values=np.nan)
    found |= dict.fromkeys(["price", "last_price"], np.full(past.cut.items, np.nan))
    if "value" in past.columns:
        found |= past.by_item(f"""
            SELECT item, avg(price) AS price,
                avg(price) FILTER (time >= {time - horizon * DAY}) AS last_price
            FROM (SELECT item, time, TRY_CAST(value AS DECIMAL(18, 4)) AS price, value FROM past)
            WHERE isfinite(value) GROUP BY item
        """)
    return {name: own.astype(np.float32) for name, own in found.items()}


def _crowds(past: Past, tally: Arrays, time: int) -> dict[str, np.ndarray]:
    """By half-life: the items' users with a target before that time.

    No user weighs more than all others together. In a quiet hour, one would top the list.
    """
    found = {}
    for name, days in _HALF_LIVES.items():
        users, most = tally[f"targets_{name}"], past.decayed(tally["last_target"], days, time)
        found[name] = np.minimum(users, 2 * (users - most)).astype(np.float32)
    return found


def _best_half_life(before: Arrays, since: np.ndarray) -> str:
    """The one whose top items, a period ago, were then had by the most users. Ties go to the longer."""

    def gain(name: str) -> float:
        top = Scores(Pairs(np.arange(len(since))), before[name]).order(1)[:_TRIED_ITEMS]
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
