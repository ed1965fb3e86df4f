"""A sequence network as a source of candidates."""

from copy import copy
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.serving.search import build_search, recall
from rec_pipeline.tasks.recommend.sources.base import Features, ItemRules, Query, Source
from rec_pipeline.tasks.recommend.sources.network.retriever import Retriever
from rec_pipeline.tasks.recommend.sources.network.single import Encoder
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, keys_of

_PROPOSED = 50
_RANKED = 200


class NetworkSource(Source):
    """The network's best items, for many users at once.

    It tells the blend only its ranks, which keep their meaning when the network catches up.
    """

    name = "model"

    def __init__(self, retriever: Retriever, numbers: np.ndarray) -> None:
        """`numbers` has the retriever's number of each of the policy's items, or -1."""
        self.retriever = retriever
        # Both maps end in -1, so that they take -1 to itself.
        self.to_network, self._from_network = np.append(numbers, -1), np.full(retriever.size + 1, -1)
        self._from_network[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
        self._ranked = lru_cache(1)(lambda query: self.candidates(query, _RANKED).items)
        self._withheld = lru_cache(2)(self._withheld_by)

    def covers(self, histories: Sequences) -> np.ndarray:
        return histories.count(self.to_network[histories.items] >= 0) > 0

    def candidates(self, query: Query, k: int) -> Ranking:
        found = self.retriever.rank(
            query.histories.renumber(self.to_network),
            query.at,
            filter_seen=query.rules.filter_seen,
            k=k,
            targets=None if query.targets is None else self.to_network[query.targets],
            withheld=self._withheld(query.rules),
        )
        return replace(found, items=self._from_network[found.items])

    def similar(self, query: Query, k: int) -> Ranking:
        """For histories of one item each: the others whose vectors score highest with its own."""
        histories = query.histories.renumber(self.to_network)
        known = np.flatnonzero(histories.items >= 0)
        found = self.retriever.search(
            self.retriever.vectors_of(histories.items[known]),
            barred=histories.take(known),
            withheld=self._withheld(query.rules),
            k=k,
        )
        return replace(found, items=self._from_network[found.items]).spread(known, len(query))

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        return {"model": self._ranked(query)[:, :_PROPOSED]}

    def features(self, query: Query, pairs: Pairs) -> Features:
        items, ranks = self._ranked(query), np.full(len(pairs) + 1, np.nan, np.float32)
        rows, places = np.nonzero(items >= 0)
        ranks[pairs.find(keys_of(rows, items[rows, places]))] = places + 1
        return {"rank_in_model": ranks[:-1]}

    def recall(self, histories: Sequences, at: np.ndarray) -> float:
        """The share of exact search's top 10 that it finds for these users."""
        exact, own = copy(self.retriever), histories.renumber(self.to_network)
        exact.approximate = False
        ours, best = (one.rank(own, at, filter_seen=False, k=10).items for one in (self.retriever, exact))
        found = (best[:, :, None] == ours[:, None]).any(2)[best >= 0]
        return float(found.mean()) if len(found) else 1.0

    def _withheld_by(self, rules: ItemRules) -> np.ndarray | None:
        return withheld if (withheld := ~self._offered(rules.offered)).any() else None

    def _offered(self, offered: np.ndarray | None) -> np.ndarray:
        """Marks the retriever's items that the policy has, and may list."""
        items = self._from_network[:-1]
        return (items >= 0) & (offered is None or offered[items])


class IndexedNetworkSource(NetworkSource):
    """For single requests: it searches an index of the `offered` items, and ranks no targets."""

    def __init__(
        self,
        exact: NetworkSource,
        offered: np.ndarray | None,
        search: ExactSearch | FaissSearch,
        encoder: Encoder | None,
    ) -> None:
        super().__init__(exact.retriever, exact.to_network[:-1])
        self._items = self._from_network[:-1][self._offered(offered)]
        vectors = self.retriever.vectors_of(self.to_network[self._items]).numpy()
        self._vectors = (
            vectors if isinstance(search, FaissSearch) else np.asfortranarray(vectors)
        )  # Quicker to multiply.
        self._indexed, self._encoder = offered, encoder
        self._search, self._approximate = build_search(self._vectors, search), isinstance(search, FaissSearch)

    def candidates(self, query: Query, k: int) -> Ranking:
        found, histories = Ranking.empty(len(query), k), query.histories
        for user, vector in self._queries(histories, query.at).items():
            seen = histories.slice(user, user + 1).items if query.rules.filter_seen else histories.items[:0]
            items, scores = self._nearest(vector, query.rules.offered, seen, k)
            found.items[user, : len(items)], found.scores[user, : len(items)] = items, scores
        return found

    def similar(self, query: Query, k: int) -> Ranking:
        found, anchors = Ranking.empty(len(query), k), query.histories.items
        for row in np.flatnonzero(self.to_network[anchors] >= 0):
            [vector] = self.retriever.vectors_of(self.to_network[anchors[[row]]]).numpy()
            items, scores = self._nearest(vector, query.rules.offered, anchors[[row]], k)
            found.items[row, : len(items)], found.scores[row, : len(items)] = items, scores
        return found

    def recall(self, histories: Sequences, at: np.ndarray) -> float:
        """The share of exact search's top 10 that the index finds for these users."""
        queries = list(self._queries(histories, at).values())
        measurable = self._approximate and queries and len(self._items)
        return recall(self._search, self._vectors, np.stack(queries)) if measurable else 1.0

    def _queries(self, histories: Sequences, at: np.ndarray) -> dict[int, np.ndarray]:
        """By row, for the histories that have a known item."""
        found, length = {}, self.retriever.length
        for user, (start, stop) in enumerate(pairwise(histories.offsets.tolist())):
            numbers = self.to_network[histories.items[start:stop]]
            if len(places := (numbers >= 0).nonzero()[0][-length:]):
                items, ages = numbers[places], at[user] // 10**6 - histories.times[start + places] // 10**6
                if self._encoder:
                    found[user] = self._encoder(self.retriever.vectors_of(items).numpy(), ages)
                else:
                    found[user] = self.retriever.query(items, ages).numpy()
        return found

    def _nearest(
        self, query: np.ndarray, offered: np.ndarray | None, barred: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        allowed = None if offered is None or offered is self._indexed else offered[self._items]
        rows, scores = self._search(query, k + len(barred), allowed)
        items = self._items[rows]
        kept = np.flatnonzero(~np.isin(items, barred))[:k] if len(barred) else slice(k)
        return items[kept], scores[kept]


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
