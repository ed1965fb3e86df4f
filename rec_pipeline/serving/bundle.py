"""A loaded bundle: the model's lists, and popular items for those whom it cannot serve."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences, as_of_time
from rec_pipeline.serving.reranking import Reranker
from rec_pipeline.serving.rules import Rules
from rec_pipeline.serving.spelling import KnownIds
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.retrieval.retriever import load_retriever, renumber

LISTS = pa.schema({"user_id": pa.string(), "item_id": pa.string(), "rank": pa.int64(), "score": pa.float32()})

_USERS_AT_ONCE = 8192


class Bundle:
    def __init__(
        self, artifact: Artifact, device: torch.device, rules: Rules, reranker: Reranker | None = None
    ) -> None:
        self.artifact, self.reranker = artifact, reranker
        self.items = read_parquet(artifact, "items.parquet").combine_chunks()
        """`item_id`, `title` and `recent_events`, most popular first. Histories use these row numbers."""
        self._item_ids = self.items["item_id"].combine_chunks()
        self.retriever, known = load_retriever(artifact, artifact, device)
        self.filter_seen: bool = artifact.settings["filter_seen"]
        self.as_of = as_of_time(artifact.facts["last_day"])
        """The end of the last day with events; 0 if the model learned from a log without times."""
        self.to_model = np.append(numbers_in(self.items["item_id"], known), -1)
        self.from_model = np.append(numbers_in(known, self.items["item_id"]), -1)
        for name, listed in (("allowed", rules.allowed_items), ("blocked", rules.blocked_items)):
            if listed:
                self.known.refuse_misspelt(pa.array(listed), f"The list of {name} items")
        self.offered = rules.offered(self.items["item_id"])
        self._popular = np.flatnonzero(self.offered)
        self._recent_events = self.items["recent_events"].to_numpy()
        self._withheld = None if self.offered.all() else ~self.offered[self.from_model[:-1]]

    @cached_property
    def known(self) -> KnownIds:
        return KnownIds(Vocabulary(self._item_ids))

    def lists(
        self, user_ids: pa.Array, histories: Sequences, k: int, at: np.ndarray | None = None
    ) -> pa.Table:
        """Up to `k` rows of `LISTS` for each history, in which -1 is an item that the bundle lacks.

        Each is asked for `at` its time: by default `as_of`, or that of its last event if that is later.
        """
        k = min(k, len(self.items))
        if not self.as_of:
            histories, at = replace(histories, times=np.zeros_like(histories.times)), None
        if at is None:
            at = np.full(len(histories), self.as_of)
            at[histories.lengths > 0] = np.maximum(histories.last(1).times, self.as_of)
        tables = [LISTS.empty_table()]
        for start in range(0, len(histories), _USERS_AT_ONCE):
            stop = start + _USERS_AT_ONCE
            items, scores = self._best(user_ids[start:stop], histories.slice(start, stop), at[start:stop], k)
            users, places = np.nonzero(items >= 0)
            listed = self.items["item_id"].take(items[users, places])
            tables.append(
                pa.table(
                    [user_ids.take(users + start), listed, places + 1, scores[users, places]], LISTS.names
                )
            )
        return pa.concat_tables(tables)

    def _best(
        self, user_ids: pa.Array, histories: Sequences, at: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        known = renumber(histories, self.to_model)
        ranking = self.retriever.rank(
            known, at, filter_seen=self.filter_seen, k=self.wanted(k), withheld=self._withheld
        )
        items, scores = self.reranked(user_ids, histories, self.from_model[ranking.items], ranking.scores, k)
        for user in np.flatnonzero(known.count(known.items >= 0) == 0).tolist():
            seen = histories.slice(user, user + 1).items if self.filter_seen else np.zeros(0, dtype=int)
            popular, events = self.popular(seen, k)
            items[user, : len(popular)], scores[user, : len(popular)] = popular, events
        return items, scores

    def wanted(self, k: int) -> int:
        """How many items to retrieve for a list of `k`."""
        return max(k, min(self.reranker.candidates, len(self.items))) if self.reranker else k

    def reranked(
        self,
        user_ids: pa.Array,
        histories: Sequences,
        items: np.ndarray,
        scores: np.ndarray,
        k: int,
        context: Mapping[str, object] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the retrieved items and their scores, `[users, wanted(k)]`, to the final `[users, k]`."""
        if self.reranker:
            items, scores = self.reranker.order(user_ids, histories, self._item_ids, items, context)
        return items[:, :k], scores[:, :k]

    def popular(self, seen: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The `k` offered items, but for `seen`, that have the most recent events, and how many those are."""
        items = np.setdiff1d(self._popular[: k + len(seen)], seen)[:k]
        return items, self._recent_events[items]
