"""The contract of a source of candidates, and the query that it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self, TypeVar, cast

import numpy as np

from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.config.plugins import installed
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.own_items import OwnItems
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, keys_of, spans

Result = TypeVar("Result")
Features = dict[str, np.ndarray]
"""By name, a number for each pair of a user and a candidate."""
REASONS = (*SOURCE_NAMES, "together", "similar", "new_item", "blend", "unknown")
_REPEAT_HALF_LIFE = 70
"""In days."""


def reason_names() -> tuple[str, ...]:
    """Those after the `REASONS` depend on what is installed, so stored numbers need their names with them."""
    return (*REASONS, *installed("source"))


@dataclass(frozen=True, eq=False)
class ItemRules:
    """What a list may hold."""

    filter_seen: bool
    """Leave out the items that the user has had."""
    offered: np.ndarray | None = None
    """bool `[items]`: those that anyone may get; by default all."""
    bought_types: Sequence[int] | None = None
    """The types of event that make an item one to buy again; by default all."""
    blocked: np.ndarray | None = None
    """bool `[items]`: of those that are not offered, the ones that a blend drops only after scoring."""

    def within(self, items: np.ndarray) -> "ItemRules":
        blocked = None if self.blocked is None else items & self.blocked
        return replace(self, offered=items if self.offered is None else items & self.offered, blocked=blocked)

    @cached_property
    def unblocked(self) -> "ItemRules":
        if self.blocked is None or self.offered is None:
            return self
        offered = self.offered | self.blocked
        return replace(self, offered=None if offered.all() else offered, blocked=None)


@dataclass(frozen=True)
class Reasons:
    """Why items are listed."""

    sources: np.ndarray
    """uint8: places in `reason_names()`."""
    items: np.ndarray
    """int32: the user's item that did most for each, or -1."""

    @classmethod
    def of(cls, sources: np.ndarray) -> Self:
        return cls(sources.astype(np.uint8), np.full(sources.shape, -1, np.int32))


@dataclass(frozen=True, eq=False)
class Query:
    """Some users who want lists. Items are numbered as the policy's are, and an unknown one is -1."""

    histories: Sequences
    at: np.ndarray
    """int64 `[users]`: the time of each request."""
    rules: ItemRules
    targets: np.ndarray | None = None
    """For `leave_one_out`: an item for each user, to be ranked among all items."""
    given: np.ndarray | None = None
    """For `Source.order`, bool `[items]`: those to put in order."""
    _results: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.histories)

    def once(self, compute: Callable[..., Result], *arguments: object) -> Result:
        """`compute(self, *arguments)`, kept with the query. A source can so answer several at a time."""
        if (key := (compute, *arguments)) not in self._results:
            self._results[key] = compute(self, *arguments)
        return cast(Result, self._results[key])

    @cached_property
    def own(self) -> OwnItems:
        return OwnItems(self.histories, self.at)

    def bought(self) -> np.ndarray:
        """Marks those of the users' own pairs that can be bought again."""
        if self.rules.bought_types is None or "types" not in self.histories.columns:
            return np.ones(len(self.own.pairs), bool)
        return self.own.total(np.isin(self.own.column("types", 0), self.rules.bought_types)) > 0

    def with_seen(self, listed: bool) -> "Query":
        """The same, with the users' own items listed or left out."""
        if listed != self.rules.filter_seen:
            return self
        return self._under(replace(self.rules, filter_seen=not listed))

    def within(self, items: np.ndarray) -> "Query":
        """The same, for only the items that are marked."""
        return self._under(self.rules.within(items))

    def unblocked(self) -> "Query":
        return self if self.rules.blocked is None else self._under(self.rules.unblocked)

    def among_given(self) -> "Query":
        return self._under(ItemRules(filter_seen=False, offered=self.given))

    def _under(self, rules: ItemRules) -> "Query":
        query = replace(self, rules=rules)
        vars(query)["own"] = self.own
        return query

    def best(self, scores: Scores, k: int) -> Ranking:
        """Each user's `k` highest scores within the rules."""
        allowed = scores.values > 0
        if self.rules.offered is not None:
            allowed &= self.rules.offered[scores.pairs.items]
        if self.rules.filter_seen:
            allowed[scores.pairs.shared_with(self.own.pairs)] = False
        return scores.where(allowed).best(len(self), k)


class Source(Protocol):
    name: ClassVar[str]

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
        return query.with_seen(True).best(Scores(query.own.pairs, counts * query.bought()), k)

    def order(self, query: Query, k: int) -> Ranking:
        """The `k` given items, as far as it can tell their order."""
        return self.candidates(query.among_given(), k)

    def reasons(self, query: Query, rows: np.ndarray, items: np.ndarray) -> Reasons:
        """Of items that it has listed for these rows of the query."""
        return Reasons(
            np.full(len(rows), reason_names().index(self.name), np.uint8), self.because(query, rows, items)
        )

    def because(self, query: Query, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The user's item that did most for each of them, or -1."""
        return np.full(len(rows), -1)

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        """Its candidates for the blend: named lists of `[users, any]`, best first, with -1 for none.

        The first is the start of `candidates`. An item's place in each list becomes a feature.
        """
        return {}

    def features(self, query: Query, pairs: Pairs) -> Features:
        """What else it knows of these candidates, whichever source proposed them."""
        return {}


def each_alone(items: np.ndarray) -> Sequences:
    """Histories of one event."""
    return Sequences(np.arange(len(items)), np.arange(len(items) + 1), items, np.zeros(len(items), np.int64))


def strongest(
    weights: Scores, rows: np.ndarray, items: np.ndarray, link: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """`Source.because` where a score sums, over the user's items, their weight times their `link` to it."""
    starts = weights.pairs.rows.searchsorted(rows)
    cells, places = spans(starts, weights.pairs.rows.searchsorted(rows, "right") - starts)
    if not len(cells):
        return np.full(len(rows), -1)
    own = weights.pairs.items[places]
    terms = weights.values[places] * link(own, items[cells]) * (own != items[cells])
    return Scores(Pairs(keys_of(cells, own)), terms).where(terms > 0).best(len(rows), 1).items[:, 0]
