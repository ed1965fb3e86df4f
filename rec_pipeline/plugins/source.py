"""The base of a source that is registered in the entry-point group `rec_pipeline.sources`."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query
from rec_pipeline.tasks.recommend.sources.counted import Arrays, CountedSource, Past
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores

__all__ = ["Arrays", "Features", "Pairs", "Past", "Query", "Scores", "Source"]


class Source(CountedSource):
    """A subclass has a `name` and a `version`, and defines `fit` and `scores`."""

    proposed: ClassVar[int] = 30
    """How many of each user's best items it hands to the blend."""

    @abstractmethod
    def scores(self, query: Query) -> Scores:
        """For pairs of a user and an item, whatever the rules. Those above 0 are candidates."""

    def candidates(self, query: Query, k: int) -> Ranking:
        return query.best(query.once(self.scores), k)

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        return {self.name: self.candidates(query, self.proposed).items}

    def features(self, query: Query, pairs: Pairs) -> Features:
        return {f"{self.name}_score": query.once(self.scores).of(pairs.keys)}
