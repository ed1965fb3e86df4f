"""The blend: a LightGBM ranker over the union of the sources' candidates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.recommend.sources.base import Features, Query, Source
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, keys_of
from rec_pipeline.tasks.recommend.trees import Trees

TREES, CAUGHT_UP_TREES = "trees.json", "caught_up_trees.json"


@dataclass(frozen=True)
class Candidates:
    pairs: Pairs
    origins: np.ndarray
    """uint32: bit `n` is set if the `n`th source proposed the pair."""
    features: Features

    @classmethod
    def of(cls, sources: Mapping[str, Source], query: Query) -> Self:
        proposals = [source.proposals(query) for source in sources.values()]
        names = [name for own in proposals for name in own]
        lists = [items for own in proposals for items in own.values()]
        bits = np.array([1 << number for number, own in enumerate(proposals) for _ in own], np.uint32)
        widths = [items.shape[1] for items in lists]
        list_of = np.arange(len(lists)).repeat(widths)
        rank_of = np.concatenate([np.arange(1, width + 1) for width in widths])
        rows, columns = np.nonzero((items := np.hstack(lists)) >= 0)
        keys, places = np.unique(keys_of(rows, items[rows, columns]), return_inverse=True)
        ranks = np.full((len(lists), len(keys)), np.nan, np.float32)
        ranks[list_of[columns], places] = rank_of[columns]
        pairs, features = (
            Pairs(keys),
            {f"rank_in_{name}": own for name, own in zip(names, ranks, strict=True)},
        )
        for source in sources.values():
            features |= source.features(query, pairs)
        return cls(pairs, np.bitwise_or.reduce(~np.isnan(ranks) * bits[:, None]), features)

    def best(self, trees: Trees, users: int, k: int) -> Ranking:
        if not len(self.pairs):
            return Ranking.empty(users, k)
        best = Scores(self.pairs, trees.score(self.features, len(self.pairs))).best(users, k)
        places = self.pairs.find(keys_of(np.arange(users)[:, None], best.items).ravel())
        return replace(best, origins=np.append(self.origins, np.uint32(0))[places].reshape(best.items.shape))


@dataclass(frozen=True)
class Blend(Source):
    sources: Mapping[str, Source]
    trees: Trees

    def candidates(self, query: Query, k: int) -> Ranking:
        return Candidates.of(self.sources, query).best(self.trees, len(query), k)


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
