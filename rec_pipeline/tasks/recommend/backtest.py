"""The sources as they were at the start of a held-out period. The blend learns from this, and the test."""

import gc
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.launch.job import Job
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.policy import CandidateRanker, Policy
from rec_pipeline.tasks.recommend.sources.base import Source
from rec_pipeline.tasks.recommend.sources.counts import Counts
from rec_pipeline.tasks.recommend.sources.network.period.source import network_source
from rec_pipeline.tasks.recommend.sources.network.retriever import load_retriever
from rec_pipeline.tasks.recommend.sources.network.search import NIGHTLY_FAISS
from rec_pipeline.tasks.recommend.sources.network.source import NetworkSource
from rec_pipeline.tasks.recommend.sources.network.spec import affinity_weight
from rec_pipeline.tasks.recommend.sources.popular import PopularSource


@dataclass(frozen=True)
class AtCut:
    item_ids: pa.Array
    numbers: np.ndarray
    """Each item of the dataset's place in `item_ids`, or -1."""
    sources: dict[str, Source]
    """By name, the popularity baselines among them."""
    fill: PopularSource | None
    choices: np.ndarray
    """Marks the items that a list made by chance would be drawn from."""

    def policy(self, source: Source, ranker: CandidateRanker | None = None) -> Policy:
        return Policy(self.item_ids, source, ranker, self.fill)


class Backtest:
    def __init__(
        self, job: Job, device: torch.device, names: Iterable[str], search: str | None = None
    ) -> None:
        self._job, self._names = job, list(names)
        self._items = read_parquet(job.input("dataset"), "items.parquet").combine_chunks()
        self._weight = affinity_weight(job.input("checkpoint"))
        self._retriever, self._known = load_retriever(
            job.input("checkpoint"),
            job.input("item_embeddings"),
            device,
            NIGHTLY_FAISS if search == "faiss" else None,
        )

    def at(self, cut: int | None) -> AtCut:
        if cut is None:
            return self._without_periods()
        gc.collect()  # An earlier cut's network source is large, and its own search refers to it.
        counts = Counts.load(self._job.input("sources"), cut, self._names)
        ids, trending = counts.items["item_id"].combine_chunks(), counts.trending
        network = network_source(self._retriever, numbers_in(ids, self._known), counts, self._weight)
        sources = {"model": network, "popular": trending.all_time, "recent_popular": trending.recent}
        numbers = numbers_in(self._items["item_id"], ids)
        return AtCut(
            ids, numbers, {**sources, **counts.for_policy}, trending.recent, trending.all_time.counts > 0
        )

    def _without_periods(self) -> AtCut:
        """The network alone, and baselines that count the events before the test."""
        ids, known = self._items["item_id"].combine_chunks(), self._known
        ids = pa.concat_arrays([ids, known.filter(numbers_in(known, ids) < 0).cast(ids.type)])
        sources: dict[str, Source] = {
            "model": NetworkSource(self._retriever, numbers := numbers_in(ids, known)),
            "popular": PopularSource(self._items["popularity"].to_numpy()),
            "recent_popular": PopularSource(self._items["recent_popularity"].to_numpy()),
        }
        return AtCut(ids, np.arange(len(self._items)), sources, None, numbers >= 0)
