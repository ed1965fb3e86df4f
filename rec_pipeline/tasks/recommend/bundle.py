"""A loaded bundle: the policy that is served, with its items and rules."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences, as_of_time
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.serving.rules import Rules
from rec_pipeline.serving.spelling import KnownIds
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.policy import Lists, Policy
from rec_pipeline.tasks.recommend.sources.base import ItemRules
from rec_pipeline.tasks.recommend.sources.network.retriever import load_retriever
from rec_pipeline.tasks.recommend.sources.network.source import (
    NetworkSource,
)
from rec_pipeline.tasks.recommend.sources.popular import PopularSource

LISTS = pa.schema({"user_id": pa.string(), "item_id": pa.string(), "rank": pa.int64(), "score": pa.float32()})

_USERS_AT_ONCE = 8192


class Bundle:
    def __init__(
        self, artifact: Artifact, device: torch.device, rules: Rules, reranker: Reranker | None = None
    ) -> None:
        self.artifact, self.reranker = artifact, reranker
        self.items = read_parquet(artifact, "items.parquet").combine_chunks()
        """`item_id`, `title` and `recent_events`, most popular first. Histories use these row numbers."""
        self.as_of = as_of_time(BundleFacts.of(artifact).last_day)
        """The end of the last day with events; 0 if the model learned from a log without times."""
        ids, (retriever, known) = (
            self.items["item_id"].combine_chunks(),
            load_retriever(artifact, artifact, device),
        )
        self.network = NetworkSource(retriever, numbers_in(ids, known))
        self.policy = Policy(
            ids, self.network, reranker, PopularSource(self.items["recent_events"].to_numpy())
        )
        for name, listed in (("allowed", rules.allowed_items), ("blocked", rules.blocked_items)):
            if listed:
                self.known.refuse_misspelt(pa.array(listed), f"The list of {name} items")
        offered = rules.offered(ids)
        self.rules = ItemRules(artifact.settings["filter_seen"], None if offered.all() else offered)

    @cached_property
    def known(self) -> KnownIds:
        return KnownIds(Vocabulary(self.policy.item_ids))

    def recommend(
        self,
        user_ids: pa.Array,
        histories: Sequences,
        k: int,
        at: np.ndarray | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Lists:
        """Each list is asked for `at` its time: by default `as_of`, or the last event's if that is later."""
        if not self.as_of:
            histories, at = replace(histories, times=np.zeros_like(histories.times)), None
        if at is None:
            at, active = np.full(len(histories), self.as_of), histories.lengths > 0
            at[active] = np.maximum(histories.times[histories.offsets[1:][active] - 1], self.as_of)
        k = min(k, len(self.items))
        return self.policy.recommend(histories, at, k, self.rules, user_ids=user_ids, context=context)

    def lists(
        self, user_ids: pa.Array, histories: Sequences, k: int, at: np.ndarray | None = None
    ) -> pa.Table:
        """The same for any number of users, as rows of `LISTS`."""
        tables = [LISTS.empty_table()]
        for start in range(0, len(histories), _USERS_AT_ONCE):
            stop = start + _USERS_AT_ONCE
            ids, times = user_ids[start:stop], None if at is None else at[start:stop]
            found = self.recommend(ids, histories.slice(start, stop), k, times)
            users, places = np.nonzero(found.items >= 0)
            listed = self.items["item_id"].take(found.items[users, places])
            tables.append(
                pa.table([ids.take(users), listed, places + 1, found.scores[users, places]], LISTS.names)
            )
        return pa.concat_tables(tables)
