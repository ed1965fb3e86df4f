"""A loaded bundle: the policy that is served, with its items and rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.config.outputs import ListKind, RecommendSettings
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences, as_of_time
from rec_pipeline.data.shards import Shards
from rec_pipeline.serving.rules import Rules
from rec_pipeline.serving.spelling import KnownIds
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.blend import Blending
from rec_pipeline.tasks.recommend.facts import RecommenderBundleFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.policy import Lists, Policy, Shape
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.counts import Counts
from rec_pipeline.tasks.recommend.sources.network.retriever import load_retriever
from rec_pipeline.tasks.recommend.sources.network.source import IndexedNetworkSource, NetworkSource
from rec_pipeline.tasks.recommend.sources.popular import PopularSource

LISTS = pa.schema({"user_id": pa.string(), "item_id": pa.string(), "rank": pa.int64(), "score": pa.float32()})


@dataclass(frozen=True)
class Night:
    """The histories and counts that a bundle is applied to: its own, or those of a later date."""

    dataset: Artifact
    sources: Artifact | None

    @classmethod
    def of(cls, store: Store, inputs: Mapping[str, str]) -> Self:
        sources = store.open("sources", inputs["sources"]) if "sources" in inputs else None
        return cls(store.open("dataset", inputs["dataset"]), sources)

    def histories(
        self, bundle: "Bundle", rules: Rules, rank: int = 0, ranks: int = 1
    ) -> Iterator[tuple[pa.Array, Sequences]]:
        """Users' ids with their events, in the bundle's numbers. Exclusions can be newer than the dataset."""
        user_ids = read_parquet(self.dataset, "users.parquet")["user_id"].combine_chunks()
        items = read_parquet(self.dataset, "items.parquet", ["item_id"])["item_id"]
        excluded, numbers = rules.excluded.among(user_ids), numbers_in(items, bundle.policy.item_ids)
        for _, table in Shards(self.dataset, "histories").scan(rank, ranks):
            rows = Sequences.from_arrow(table).renumber(numbers.astype(np.int32))
            rows = rows.take(np.flatnonzero(~excluded[rows.users]))
            yield user_ids.take(rows.users), rows


class Bundle:
    def __init__(
        self,
        artifact: Artifact,
        device: torch.device,
        rules: Rules,
        reranker: Reranker | None = None,
        night: Night | None = None,
        search: ExactSearch | FaissSearch | None = None,
        settings: RecommendSettings | None = None,
    ) -> None:
        """With `search`, the network's items are indexed for single requests."""
        settings = settings or RecommendSettings()
        self.artifact, self.reranker, facts = artifact, reranker, RecommenderBundleFacts.of(artifact)
        self.as_of = as_of_time(SequenceDatasetFacts.of(night.dataset).last_day if night else facts.last_day)
        """The end of the last day with events; 0 for a log without times."""
        counted = night.sources if night else artifact if "sources" in artifact.inputs else None
        counts = Counts.load(counted, self.as_of, facts.sources) if counted else None
        self.has_baskets = counts is not None
        """Events of equal time were ordered by `basket_order`, and not as in the source."""
        self.event_types = counts.cut.event_types if counts else []
        self.items = counts.items if counts else read_parquet(artifact, "items.parquet").combine_chunks()
        """`item_id`, `title` and `recent_events`. Histories use these row numbers."""
        ids = self.items["item_id"].combine_chunks()
        for name, listed in (("allowed", rules.allowed_items), ("blocked", rules.blocked_items)):
            if listed:
                self.known.refuse_misspelt(pa.array(listed), f"The list of {name} items", name == "blocked")
        offered = rules.offered(ids)
        self.rules = ItemRules(artifact.settings["filter_seen"], None if offered.all() else offered)
        retriever, known = load_retriever(artifact, artifact, device)
        self.network = NetworkSource(retriever, numbers_in(ids, known))
        if search:
            self.network = IndexedNetworkSource(self.network, self.rules.offered, search)
        blending = Blending.load(artifact, facts.sources)
        source = blending.source({"model": self.network, **(counts.sources if counts else {})})
        fill = counts.trending.recent if counts else PopularSource(self.items["recent_events"].to_numpy())
        self.policy = Policy(ids, source, reranker, fill, settings.holdout)
        self._schema = LISTS.append(pa.field("holdout", pa.bool_())) if settings.holdout else LISTS
        self._users_at_once = 8192 if source is self.network else 1024

    @cached_property
    def known(self) -> KnownIds:
        return KnownIds(Vocabulary(self.items["item_id"].combine_chunks()))

    def query(self, histories: Sequences, at: np.ndarray | None = None) -> Query:
        """Each list is asked for `at` its time: by default `as_of`, or the last event's if that is later."""
        if not self.as_of:
            histories, at = replace(histories, times=np.zeros_like(histories.times)), None
        if at is None:
            at, active = np.full(len(histories), self.as_of), histories.lengths > 0
            at[active] = np.maximum(histories.times[histories.offsets[1:][active] - 1], self.as_of)
        return Query(histories, at, self.rules)

    def recommend(
        self,
        user_ids: pa.Array,
        query: Query,
        k: int,
        kind: ListKind = "for_you",
        context: Mapping[str, object] | None = None,
    ) -> Lists:
        return self.policy.answer(query, min(k, len(self.items)), Shape(kind), user_ids, context)

    def lists(
        self,
        user_ids: pa.Array,
        histories: Sequences,
        k: int,
        kinds: Sequence[ListKind],
        at: np.ndarray | None = None,
    ) -> list[pa.Table]:
        """The same for any number of users: a table for each kind."""
        tables = [[self._schema.empty_table()] for _ in kinds]
        for start in range(0, len(histories), self._users_at_once):
            stop = start + self._users_at_once
            ids = user_ids[start:stop]
            query = self.query(histories.slice(start, stop), None if at is None else at[start:stop])
            for own, kind in zip(tables, kinds, strict=True):
                own.append(self._table(ids, self.recommend(ids, query, k, kind)))
        return list(map(pa.concat_tables, tables))

    def _table(self, user_ids: pa.Array, found: Lists) -> pa.Table:
        users, places = np.nonzero(found.items >= 0)
        columns = {
            "user_id": user_ids.take(users),
            "item_id": self.policy.item_ids.take(found.items[users, places]),
            "rank": places + 1,
            "score": found.scores[users, places],
            "holdout": found.held_out[users],
        }
        return pa.table(columns, self._schema)
