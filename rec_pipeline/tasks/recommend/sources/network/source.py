"""A sequence network as a source of candidates."""

from copy import copy
from dataclasses import replace
from functools import lru_cache

import numpy as np

from rec_pipeline.config.operations import FaissSearch
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, ItemRules, Query, Source
from rec_pipeline.tasks.recommend.sources.network.retriever import Retriever
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, keys_of

_PROPOSED = 50
_RANKED = 200


class NetworkSource(Source):
    """The network's best next items.

    It tells the blend its ranks and not its scores, as those keep their meaning when the network catches up.
    """

    name = "model"

    def __init__(self, retriever: Retriever, numbers: np.ndarray) -> None:
        """`numbers` has the retriever's number of each of the policy's items, or -1."""
        self.retriever = retriever
        # Both maps end in -1, so that they take -1 to itself.
        self.to_network, self._from_network = np.append(numbers, -1), np.full(retriever.size + 1, -1)
        self._from_network[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
        self.search = retriever.search
        self._withheld = lru_cache(2)(self._withheld_by)

    def covers(self, histories: Sequences) -> np.ndarray:
        return histories.count(self.to_network[histories.items] >= 0) > 0

    def candidates(self, query: Query, k: int) -> Ranking:
        """A history without a known item gets an empty list, and an unknown target is missed."""
        histories = query.histories.renumber(self.to_network)
        usable, queries = (
            np.flatnonzero(self.covers(query.histories)),
            self.retriever.queries(histories, query.at),
        )
        found = self.search.best(
            queries[self.retriever.tensor(usable)],
            k,
            histories.where(histories.items >= 0).occupied() if query.rules.filter_seen else None,
            self._withheld(query.rules),
            None if query.targets is None else self.to_network[query.targets[usable]],
        )
        return replace(found, items=self._from_network[found.items]).spread(usable, len(query))

    def similar(self, query: Query, k: int) -> Ranking:
        """For histories of one item each: the others whose vectors score highest with its own."""
        histories = query.histories.renumber(self.to_network)
        known = np.flatnonzero(histories.items >= 0)
        anchors = self.retriever.vectors(self.retriever.tensor(histories.items[known]))
        found = self.retriever.search.best(anchors, k, histories.take(known), self._withheld(query.rules))
        return replace(found, items=self._from_network[found.items]).spread(known, len(query))

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        return {"model": query.once(self.candidates, _RANKED).items[:, :_PROPOSED]}

    def features(self, query: Query, pairs: Pairs) -> Features:
        items, ranks = query.once(self.candidates, _RANKED).items, np.full(len(pairs) + 1, np.nan, np.float32)
        rows, places = np.nonzero(items >= 0)
        ranks[pairs.find(keys_of(rows, items[rows, places]))] = places + 1
        return {"rank_in_model": ranks[:-1]}

    def recall(self, histories: Sequences, at: np.ndarray) -> float:
        """The share of exact search's top 10 that it finds for these users."""
        exact, query = copy(self), Query(histories, at, ItemRules(filter_seen=True))
        if not isinstance(self.search.method, FaissSearch):
            return 1.0
        exact.search = replace(self.search, method=None)
        ours, best = (one.candidates(query, 10).items for one in (self, exact))
        found = (best[:, :, None] == ours[:, None]).any(2)[best >= 0]
        return float(found.mean()) if len(found) else 1.0

    def _withheld_by(self, rules: ItemRules) -> np.ndarray | None:
        """Marks the retriever's items that the policy lacks, or may not list."""
        items = self._from_network[:-1]
        withheld = (items < 0) | (rules.offered is not None and ~rules.offered[items])
        return withheld if withheld.any() else None


class ScoredNetworkSource(NetworkSource):
    """Under `leave_one_out` the network never catches up, so the blend can go by its scores too."""

    def features(self, query: Query, pairs: Pairs) -> Features:
        found, scores = super().features(query, pairs), query.once(self.candidates, _RANKED).scores
        ranked = np.flatnonzero(~np.isnan(ranks := found["rank_in_model"]))
        rows, gaps = pairs.rows[ranked], np.full(len(pairs), np.nan, np.float32)
        gaps[ranked] = scores[rows, 0] - scores[rows, ranks[ranked].astype(int) - 1]
        return found | {"model_behind_its_best": gaps}


class Similar(Source):
    """The network's items that are nearest to a history of one item."""

    name = "similar"

    def __init__(self, network: NetworkSource) -> None:
        self._network = network

    def covers(self, histories: Sequences) -> np.ndarray:
        return self._network.covers(histories)

    def candidates(self, query: Query, k: int) -> Ranking:
        return self._network.similar(query, k)

    def because(self, query: Query, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return query.histories.items[rows]
