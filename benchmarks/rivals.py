"""The simple methods that lists must beat: recent popularity, buy again and EASE."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.period import NDCG, K, Period, daily_events

EASE_ITEMS, EASE_HALF_LIFE = 4000, 60
USERS_AT_ONCE = 500

Scorer = Callable[[np.ndarray], np.ndarray]
"""From rows of users to their scores, as (users, items)."""


class Counts:
    """A period's past as numbers. A user's events on one item in one day count once; half-lives are days."""

    def __init__(self, period: Period) -> None:
        self.period = period
        events = daily_events(period.past, period.cut.time)
        self.rows, self.users = events["user_id"].factorize()
        self.columns, self.items = events["item_id"].factorize()
        self.ages = events["age"].to_numpy()
        self.seen = self.by_user(np.inf).astype(bool)

    def by_user(self, half_life: float) -> sparse.csr_array:
        return sparse.csr_array((np.exp2(-self.ages / half_life), (self.rows, self.columns)))

    def by_item(self, half_life: float) -> np.ndarray:
        """The most popular item has 1."""
        totals = self.by_user(half_life).sum(axis=0)
        return totals / totals.max()

    def lists(self, scorer: Scorer) -> pd.DataFrame:
        """The best items of the users who are scored."""
        users, best = self.period.users, []
        for start in range(0, len(users), USERS_AT_ONCE):
            rows = self.users.get_indexer(users[start : start + USERS_AT_ONCE])
            scores = scorer(rows)
            if self.period.cut.new_only:
                scores[self.seen[rows].nonzero()] = -np.inf
            for _ in range(K):
                best.append((rows, scores.argmax(axis=1)))
                scores[np.arange(len(rows)), best[-1][1]] = -np.inf
        rows, columns = map(np.concatenate, zip(*best, strict=True))
        lists = pd.DataFrame({"user_id": self.users[rows], "item_id": self.items[columns]})
        return lists.assign(rank=lists.groupby("user_id").cumcount() + 1)


def recent_popular(counts: Counts, half_life: float) -> Scorer:
    popularity = counts.by_item(half_life)
    return lambda rows: popularity[None].repeat(len(rows), axis=0)


def buy_again(counts: Counts, half_life: float) -> Scorer:
    """The week's popularity breaks ties and fills short lists."""
    own, fill = counts.by_user(half_life), counts.by_item(7) / 10
    return lambda rows: own[rows] + fill


def ease(counts: Counts, ridge: float) -> Scorer:
    """Steck's closed form on the most active items, applied to the user's decayed counts."""
    active = np.argsort(-counts.by_item(EASE_HALF_LIFE), kind="stable")[:EASE_ITEMS]
    seen, histories = counts.seen[:, active].astype(float), counts.by_user(EASE_HALF_LIFE)[:, active]
    identity = np.identity(len(active))
    precision = np.linalg.inv(seen.T @ seen + ridge * identity)
    weights = identity - precision / precision.diagonal()

    def scorer(rows: np.ndarray) -> np.ndarray:
        scores = np.full((len(rows), len(counts.items)), -1.0)
        scores[:, active] = histories[rows] @ weights
        return scores

    return scorer


RIVALS: dict[Callable[[Counts, float], Scorer], tuple[str, tuple[float, ...]]] = {
    recent_popular: ("half_life", (0.04, 0.2, 1, 3, 7, 30)),
    buy_again: ("half_life", (15, 30, 60, 120, 365)),
    ease: ("ridge", (100, 500)),
}


def rivals(period: Period) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each rival's name and figures, with the setting that was best in the period before."""
    before, now = Counts(Period(period.past, period.cut.earlier())), Counts(period)
    for rival, (setting, values) in RIVALS.items():
        if rival is buy_again and period.cut.new_only:
            continue
        trials = [before.period.score(before.lists(rival(before, value)))[NDCG] for value in values]
        best = values[np.argmax(trials)]
        yield rival.__name__, period.score(now.lists(rival(now, best))) | {"settings": {setting: best}}
