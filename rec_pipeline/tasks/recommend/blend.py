"""The blend: a LightGBM ranker over the union of the sources' candidates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.recommend.sources.base import REASONS, Features, Query, Reasons, Source
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, distinct, keys_of, spans
from rec_pipeline.tasks.recommend.trees import Trees

TREES, CAUGHT_UP_TREES = "trees.json", "caught_up_trees.json"
_MOST_BLOCKED = 1 / 3
"""A share of the items, and of their recent users."""


@dataclass(frozen=True)
class Candidates:
    pairs: Pairs
    features: Features
    ranks: np.ndarray
    """float32 `[lists, pairs]`: the pair's place in each list of proposals, or NaN."""
    proposers: np.ndarray
    """The number of each list's source."""

    @classmethod
    def of(cls, sources: Mapping[str, Source], query: Query) -> Self:
        """What the sources propose, and the items that the query gives."""
        proposals = [source.proposals(query) for source in sources.values()]
        names = [name for own in proposals for name in own]
        lists = [items for own in proposals for items in own.values()]
        proposers = np.array([number for number, own in enumerate(proposals) for _ in own], np.uint32)
        list_of, rank_of = _layout(tuple(items.shape[1] for items in lists))
        rows, columns = ((items := np.concatenate(lists, 1)) >= 0).nonzero()
        keys = proposed = keys_of(rows, items[rows, columns])
        if query.given is not None:
            keys = np.append(keys, keys_of(np.arange(len(query))[:, None], query.given.nonzero()[0]))
        pairs = Pairs(distinct(keys))
        ranks = np.full((len(lists), len(pairs)), np.nan, np.float32)
        ranks[list_of[columns], pairs.keys.searchsorted(proposed)] = rank_of[columns]
        features = {f"rank_in_{name}": own for name, own in zip(names, ranks, strict=True)}
        for source in sources.values():
            features |= source.features(query, pairs)
        return cls(pairs, features, ranks, proposers)

    def best(self, trees: Trees, users: int, k: int) -> Ranking:
        return self.ranking(self.scores(trees), users, k)

    def scores(self, trees: Trees) -> Scores:
        return Scores(self.pairs, trees.score(self.features, len(self.pairs)))

    def ranking(self, scores: Scores, users: int, k: int) -> Ranking:
        """By the scores of some of the pairs."""
        best = scores.best(users, k)
        origins, listed = np.zeros(best.items.shape, np.uint32), best.items >= 0
        ranks = self.ranks[:, self.pairs.keys.searchsorted(keys_of(listed.nonzero()[0], best.items[listed]))]
        origins[listed] = np.bitwise_or.reduce(~np.isnan(ranks) * (1 << self.proposers)[:, None])
        return Ranking(best.ranks, best.items, best.scores, origins)


@lru_cache(8)
def _layout(widths: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each column of lists that stand side by side: the number of its list, and its rank in that."""
    return spans(np.ones(len(widths), int), np.array(widths))


class Blend(Source):
    """It scores a query's candidates once, and takes every kind of list from those."""

    name = "blend"

    def __init__(self, sources: Mapping[str, Source], trees: Trees) -> None:
        self.sources, self.trees = sources, trees

    def candidates(self, query: Query, k: int) -> Ranking:
        candidates, scores = query.once(self._scored)
        return candidates.ranking(scores, len(query), k)

    def unseen(self, query: Query, k: int) -> Ranking:
        candidates, scores = query.once(self._scored)
        return candidates.ranking(scores.where(query.own.pairs.find(scores.pairs.keys) < 0), len(query), k)

    def repeats(self, query: Query, k: int) -> Ranking:
        if query.rules.filter_seen:  # The trees have never seen a repeat.
            return Source.repeats(self, query, k)
        (candidates, scores), bought = query.once(self._scored), Pairs(query.own.pairs.keys[query.bought()])
        return candidates.ranking(scores.where(bought.find(scores.pairs.keys) >= 0), len(query), k)

    def order(self, query: Query, k: int) -> Ranking:
        """As they would stand in the user's whole list."""
        assert query.given is not None
        candidates, scores = query.once(self._scored)
        return candidates.ranking(scores.where(query.given[scores.pairs.items]), len(query), k)

    def reasons(self, query: Query, rows: np.ndarray, items: np.ndarray) -> Reasons:
        """Those of `buy_again` for the user's own item, and else of the source that ranks it highest."""
        candidates, keys = query.once(self._scored)[0], keys_of(rows, items)
        ranks, names = candidates.ranks[:, candidates.pairs.find(keys)], list(self.sources)
        leaders = np.where(
            np.isnan(ranks).all(0), len(names), candidates.proposers[np.fmin(ranks, np.inf).argmin(0)]
        )
        if "buy_again" in names:
            leaders[query.own.pairs.find(keys) >= 0] = names.index("buy_again")
        found = Reasons.of(np.full(len(keys), REASONS.index(self.name)))
        for number in set(leaders.tolist()) - {len(names)}:
            own = leaders == number
            theirs = self.sources[names[number]].reasons(query, rows[own], items[own])
            found.sources[own], found.items[own] = theirs.sources, theirs.items
        return found

    def _scored(self, query: Query) -> tuple[Candidates, Scores]:
        candidates = Candidates.of(self.sources, query.unblocked())
        scores, blocked = candidates.scores(self.trees), query.rules.blocked
        scores = scores if blocked is None else scores.where(~blocked[scores.pairs.items])
        return replace(candidates, features={}), scores


def few_blocked(unblocked: np.ndarray, offered: np.ndarray, popularity: np.ndarray) -> np.ndarray | None:
    """Marks the blocked items, unless they would crowd the others out of a blend's candidates.

    While they stay candidates, the others keep their ranks and scores. So blocking an item changes only the
    lists that held it.
    """
    blocked = unblocked & ~offered
    are_few = all(
        own[blocked].sum() <= _MOST_BLOCKED * own[unblocked].sum() for own in (popularity, unblocked)
    )
    return blocked if are_few and blocked.any() else None


@dataclass(frozen=True)
class Blending:
    """What a policy has learned about its sources. It applies to those of any cut."""

    names: list[str]
    trees: Trees | None
    """None if there is one source."""

    @classmethod
    def load(cls, artifact: Artifact, names: list[str]) -> Self:
        return cls(names, Trees.from_json(artifact.read(TREES)) if len(names) > 1 else None)

    def source(self, available: Mapping[str, Source]) -> Source:
        chosen = {name: available[name] for name in self.names}
        return Blend(chosen, self.trees) if self.trees else chosen[self.names[0]]
