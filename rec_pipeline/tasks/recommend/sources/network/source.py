"""A sequence network as a source of candidates."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.ranking import Ranking
from rec_pipeline.serving.search import build_search, recall
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Source
from rec_pipeline.tasks.recommend.sources.network.packing import ages_of
from rec_pipeline.tasks.recommend.sources.network.retriever import Retriever, load_retriever


class NetworkSource(Source):
    """Scores every item exactly, for many users at once."""

    def __init__(self, retriever: Retriever, numbers: np.ndarray) -> None:
        """`numbers` has the retriever's number of each of the policy's items, or -1."""
        self.retriever = retriever
        # Both maps end in -1, so that they take -1 to itself.
        self.to_network, self._from_network = np.append(numbers, -1), np.full(retriever.size + 1, -1)
        self._from_network[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)

    def covers(self, histories: Sequences) -> np.ndarray:
        return histories.count(self.to_network[histories.items] >= 0) > 0

    def candidates(
        self,
        histories: Sequences,
        at: np.ndarray,
        k: int,
        rules: ItemRules,
        targets: np.ndarray | None = None,
    ) -> Ranking:
        found = self.retriever.rank(
            histories.renumber(self.to_network),
            at,
            filter_seen=rules.filter_seen,
            k=k,
            targets=None if targets is None else self.to_network[targets],
            withheld=None if rules.offered is None else ~rules.offered[self._from_network[:-1]],
        )
        return replace(found, items=self._from_network[found.items])


class IndexedNetworkSource(NetworkSource):
    """For single requests: it searches an index of the `offered` items, and ranks no targets."""

    def __init__(
        self, exact: NetworkSource, offered: np.ndarray | None, search: ExactSearch | FaissSearch
    ) -> None:
        super().__init__(exact.retriever, exact.to_network[:-1])
        items = self._from_network[:-1]
        self._items = items if offered is None else items[offered[items]]
        self._vectors = self.retriever.vectors(torch.from_numpy(self.to_network[self._items])).numpy()
        self._search, self._approximate = build_search(self._vectors, search), isinstance(search, FaissSearch)

    def candidates(
        self,
        histories: Sequences,
        at: np.ndarray,
        k: int,
        rules: ItemRules,
        targets: np.ndarray | None = None,
    ) -> Ranking:
        found = Ranking.empty(len(histories), k)
        for user, query in self._queries(histories, at).items():
            seen = histories.slice(user, user + 1).items if rules.filter_seen else histories.items[:0]
            items, scores = self._nearest(query, set(seen.tolist()), k)
            found.items[user, : len(items)], found.scores[user, : len(items)] = items, scores
        return found

    def similar(self, item: int, k: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The items whose vectors score highest with this one's, and the scores; none for an unknown one."""
        if (number := self.to_network[item]) < 0:
            return None
        return self._nearest(self.retriever.vectors(torch.tensor([number]))[0].numpy(), {item}, k)

    def recall(self, histories: Sequences, at: np.ndarray) -> float:
        """The share of exact search's top 10 that the index finds for these users."""
        queries = list(self._queries(histories, at).values())
        measurable = self._approximate and queries and len(self._items)
        return recall(self._search, self._vectors, np.stack(queries)) if measurable else 1.0

    def _queries(self, histories: Sequences, at: np.ndarray) -> dict[int, np.ndarray]:
        """By row, for the histories that have a known item."""
        known = histories.renumber(self.to_network)
        known = known.where(known.items >= 0)
        ages, ends = ages_of(known, at), known.offsets.tolist()
        spans = (slice(start, stop) for start, stop in pairwise(ends))
        return {
            user: self.retriever.query(known.items[span], ages[span]).numpy()
            for user, span in enumerate(spans)
            if span.stop > span.start
        }

    def _nearest(self, query: np.ndarray, barred: set[int], k: int) -> tuple[np.ndarray, np.ndarray]:
        rows, scores = self._search(query, k + len(barred))
        items = self._items[rows]
        kept = [place for place, item in enumerate(items.tolist()) if item not in barred][:k]
        return items[kept], scores[kept]


def load_for_test(
    checkpoint: Artifact, embeddings: Artifact, dataset: Artifact, device: torch.device
) -> tuple[NetworkSource, pa.Array]:
    """The source and its items' ids: the dataset's, then those that only the network knows."""
    retriever, known = load_retriever(checkpoint, embeddings, device)
    ids = read_parquet(dataset, "items.parquet", ["item_id"])["item_id"].combine_chunks()
    ids = pa.concat_arrays([ids, known.filter(numbers_in(known, ids) < 0).cast(ids.type)])
    return NetworkSource(retriever, numbers_in(ids, known)), ids
