"""Ranked lists of items, and their metrics against any number of targets."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_MOST_GROUPS = 2000


@dataclass(frozen=True)
class Ranking:
    ranks: np.ndarray
    """float64 `[users]`: a given target's rank from 1, or infinity if it cannot be recommended."""
    items: np.ndarray
    """int64 `[users, k]`, best first, and -1 where there are no more to recommend."""
    scores: np.ndarray
    """float32 `[users, k]`."""
    origins: np.ndarray | None = None
    """uint32 `[users, k]`, from a blend: a bit for each of its sources that proposed the item."""

    @classmethod
    def empty(cls, users: int, k: int) -> "Ranking":
        return cls(np.full(users, np.inf), np.full((users, k), -1), np.full((users, k), -np.inf, np.float32))

    def spread(self, rows: np.ndarray, users: int) -> "Ranking":
        """This ranking as those `rows` of one with `users` rows, the others empty."""
        whole = Ranking.empty(users, self.items.shape[1])
        whole.ranks[rows], whole.items[rows], whole.scores[rows] = self.ranks, self.items, self.scores
        return whole


@dataclass(frozen=True, eq=False)
class TargetRanks:
    """Where each target stood in the list that its user got. A list has one target or more."""

    ranks: np.ndarray
    """float64 `[targets]`: from 1, and infinity for a miss."""
    lists: np.ndarray
    """int `[targets]`, ascending: the list that each belongs to."""

    def where(self, keep: np.ndarray) -> "TargetRanks":
        """As if these were the only targets. Lists without one are left out."""
        return TargetRanks(self.ranks[keep], self.lists[keep])

    @cached_property
    def starts(self) -> np.ndarray:
        """Each list's first target."""
        return np.flatnonzero(np.diff(self.lists, prepend=-1))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.lists))

    def per_list(self, metric: str) -> np.ndarray:
        """A metric such as `ndcg@10`. A target that could not be listed counts as a miss.

        >>> found = TargetRanks(np.array([1, 3, np.inf, 2]), np.array([0, 0, 0, 1]))
        >>> found.per_list("precision@2").tolist(), found.per_list("mrr@2").tolist()
        ([0.5, 0.5], [1.0, 0.5])
        """
        kind, k = metric.partition("@")[0], int(metric.partition("@")[2])
        hits = (self.ranks <= k).astype(float)
        if kind == "mrr":
            return np.maximum.reduceat(hits / self.ranks, self.starts)
        if kind == "ndcg":
            return np.add.reduceat(hits / np.log2(self.ranks + 1), self.starts) / ideal_gain(self.sizes, k)
        return np.add.reduceat(hits, self.starts) / {"recall": self.sizes, "precision": k}[kind]

    def means(self, metrics: Iterable[str]) -> dict[str, float]:
        return {metric: float(self.per_list(metric).mean()) for metric in metrics}


def list_metric_names(cutoffs: Iterable[int]) -> list[str]:
    return [f"{kind}@{k}" for k in cutoffs for kind in ("recall", "ndcg", "mrr", "precision")]


def ideal_gain(targets: np.ndarray, k: int) -> np.ndarray:
    """The discounted gain of a list of `k` that begins with all of so many targets."""
    return np.cumsum(1 / np.log2(np.arange(2, min(k, targets.max(initial=0)) + 2)))[
        np.minimum(targets, k) - 1
    ]


def resampled_means(scores: np.ndarray, users: np.ndarray, resamples: int) -> np.ndarray:
    """A bootstrap of the columns of `[lists, any]`, as `[resamples, any]`. A user's lists are drawn together.

    Many users are dealt into groups first, which are as independent as they are and fewer to draw.
    """
    numbers = np.unique(users, return_inverse=True)[1] % _MOST_GROUPS
    totals = np.zeros((numbers.max() + 1, scores.shape[1] + 1))
    np.add.at(totals, numbers, np.column_stack([scores, np.ones(len(scores))]))
    random, size = np.random.default_rng(0), len(totals)
    sums = np.array(
        [np.bincount(random.integers(size, size=size), minlength=size) @ totals for _ in range(resamples)]
    )
    return sums[:, :-1] / sums[:, -1:]
