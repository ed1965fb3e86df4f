"""The contract of a source of candidates, and the query that it answers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.own_items import OwnItems
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores

Features = dict[str, np.ndarray]
"""By name, a number for each pair of a user and a candidate."""
_REPEAT_HALF_LIFE = 70
"""In days."""


@dataclass(frozen=True, eq=False)
class ItemRules:
    """What a list may hold."""

    filter_seen: bool
    """Leave out the items that the user has had."""
    offered: np.ndarray | None = None
    """bool `[items]`: those that anyone may get; by default all."""


@dataclass(frozen=True, eq=False)
class Query:
    """Some users who want lists. Items are numbered as the policy's are, and an unknown one is -1."""

    histories: Sequences
    at: np.ndarray
    """int64 `[users]`: the time of each request."""
    rules: ItemRules
    targets: np.ndarray | None = None
    """For `leave_one_out`: an item for each user, to be ranked among all items."""

    def __len__(self) -> int:
        return len(self.histories)

    @cached_property
    def own(self) -> OwnItems:
        return OwnItems(self.histories, self.at)

    def with_seen(self, listed: bool) -> "Query":
        """The same, with the users' own items listed or left out."""
        if listed != self.rules.filter_seen:
            return self
        return replace(self, rules=replace(self.rules, filter_seen=not listed))

    def best(self, scores: Scores, k: int) -> Ranking:
        """Each user's `k` highest scores within the rules."""
        allowed = scores.values > 0
        if self.rules.offered is not None:
            allowed &= self.rules.offered[scores.pairs.items]
        if self.rules.filter_seen:
            allowed[scores.pairs.shared_with(self.own.pairs)] = False
        return scores.where(allowed).best(len(self), k)


class Source(Protocol):
    def covers(self, histories: Sequences) -> np.ndarray:
        """bool `[users]`: those whose history it can go by."""
        return histories.count(histories.items >= 0) > 0

    def candidates(self, query: Query, k: int) -> Ranking:
        """Each user's best `k` items within the rules."""

    def unseen(self, query: Query, k: int) -> Ranking:
        """The same, of the items that are new to the user."""
        return self.candidates(query.with_seen(False), k)

    def repeats(self, query: Query, k: int) -> Ranking:
        """The same, of the user's own items. Unless a source knows better, by their decayed count of days."""
        counts = query.own.days(_REPEAT_HALF_LIFE).astype(np.float32).clip(np.finfo(np.float32).tiny)
        return query.with_seen(True).best(Scores(query.own.pairs, counts), k)

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        """Its candidates for the blend: named lists of `[users, any]`, best first, with -1 for none.

        The first is the start of `candidates`. An item's place in each list becomes a feature.
        """
        return {}

    def features(self, query: Query, pairs: Pairs) -> Features:
        """What else it knows of these candidates, whichever source proposed them."""
        return {}
