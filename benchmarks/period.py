"""Scores finished lists against what users did in the period after a cut.

It shares no code with the pipeline that it judges, and imports nothing that a peer's environment lacks.
"""

from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

K = 10
NDCG, PRECISION = f"ndcg@{K}", f"precision@{K}"
PAIR = ["user_id", "item_id"]


class Cut(NamedTuple):
    """Lists are made at the end of the day `as_of`, and used for `days` days."""

    as_of: date
    days: int
    new_only: bool
    """Whether the items that a user had before the cut are no targets."""

    @property
    def time(self) -> pd.Timestamp:
        return pd.Timestamp(self.as_of + timedelta(1))

    def earlier(self, periods: int = 1) -> "Cut":
        return self._replace(as_of=self.as_of - timedelta(periods * self.days))


class Period:
    """The `past` of a cut, and the `targets` after it: each distinct item of each user who has a past."""

    def __init__(self, events: pd.DataFrame, cut: Cut) -> None:
        self.cut = cut
        self.past = events[events["timestamp"] < cut.time]
        within = events["timestamp"].between(cut.time, cut.time + timedelta(cut.days), inclusive="left")
        targets = events.loc[within & events["user_id"].isin(self.past["user_id"].unique()), PAIR]
        self.targets = (targets[~among(targets, self.past)] if cut.new_only else targets).drop_duplicates()
        self.users = pd.Index(self.targets["user_id"].unique())

    def score(self, lists: pd.DataFrame) -> dict[str, float]:
        """Means over the users with a target. One without a list scores 0.

        `lists` has `user_id`, `item_id` and `rank`. An item that a list holds twice counts once.
        """
        top = lists[lists["user_id"].isin(self.users)].sort_values("rank", kind="stable")
        top = top.assign(place=top.groupby("user_id").cumcount()).drop_duplicates(PAIR)
        hits = top[(top["place"] < K) & among(top, self.targets)]
        gains = 1 / np.log2(np.arange(2, K + 2))
        reachable = self.targets["user_id"].value_counts().clip(upper=K)
        ideal = gains.cumsum()[reachable.loc[hits["user_id"]].to_numpy() - 1]
        ndcg = (gains[hits["place"].to_numpy()] / ideal).sum() / len(self.users)
        return {NDCG: float(ndcg), PRECISION: len(hits) / (K * len(self.users))}


def among(rows: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """For each row, whether `others` has its user with its item."""
    return (
        rows[PAIR]
        .merge(others[PAIR].drop_duplicates(), how="left", indicator="side")["side"]
        .eq("both")
        .to_numpy()
    )


def daily_events(past: pd.DataFrame, at: pd.Timestamp) -> pd.DataFrame:
    """One event for each user, item and day, with its `age` in days at the time `at`."""
    repeated = past[PAIR].assign(day=past["timestamp"].dt.normalize()).duplicated()
    return past[~repeated].assign(age=lambda events: (at - events["timestamp"]) / timedelta(1))
