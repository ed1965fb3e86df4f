"""One bundle, made ready to answer single requests quickly."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.operations import ServeSettings
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.bundle import Bundle
from rec_pipeline.tasks.recommend.sources.network.source import IndexedNetworkSource

_RECALL_USERS = 200


@dataclass(frozen=True)
class Found:
    items: list[dict[str, object]]
    """`item_id`, `rank`, `score` and `title`."""
    personalized: bool


class Service:
    """Nothing in it changes once it is made, so any number of threads can use it."""

    def __init__(
        self,
        artifact: Artifact,
        dataset: Artifact,
        rules: Rules,
        settings: ServeSettings,
        reranker: Reranker | None = None,
    ) -> None:
        self.artifact = artifact
        self._bundle = bundle = Bundle(artifact, torch.device("cpu"), rules, reranker)
        self._ids, self._titles = (bundle.items[name].to_pylist() for name in ("item_id", "title"))
        self._rules, self._known = rules, bundle.known
        self._max_values = settings.max_request_size
        self._item_numbers = {item: number for number, item in enumerate(self._ids)}
        self._timed = bundle.network.retriever.reads_times
        self._histories = _histories(dataset, bundle.items["item_id"], rules, self._timed)
        self._network = IndexedNetworkSource(bundle.network, bundle.rules.offered, settings.search)
        bundle.policy = replace(bundle.policy, source=self._network)
        sample = Sequences.concatenate(
            [self._history_of(user) for user in islice(self._histories, _RECALL_USERS)]
        )
        self.search_recall = self._network.recall(
            sample, np.full(len(sample), bundle.as_of)
        )  # Warms torch up too.
        """The share of exact search's top 10 that the search finds, on a sample of known users."""

    def for_user(self, user_id: str, k: int, at: float | None = None) -> Found:
        """Times are Unix seconds, with the default of `Bundle.recommend`."""
        return self._recommend(self._history_of(user_id), k, at, user_id)

    def for_history(
        self,
        item_ids: Sequence[str],
        k: int,
        times: Sequence[float] | None = None,
        at: float | None = None,
        user_id: str | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Found:
        """Without `times`, all events have just happened. Only a ranker reads `user_id` and `context`."""
        if context and (reranker := self._bundle.reranker):
            reranker.check_context(context, self._bundle.policy.retrieved(k), self._max_values)
        items = np.array([self._item_numbers.get(item, -1) for item in item_ids], np.int32)
        if (items < 0).any():
            self._known.refuse_misspelt(pa.array(item_ids, pa.string()), "history")
        history = self._history(items, None if times is None else np.floor(times))
        user_id = None if user_id in self._rules.excluded else user_id
        return self._recommend(history, k, None if times is None else at, user_id, context)

    def similar(self, item_id: str, k: int) -> Found | None:
        """None for an item that the model does not know."""
        found = self._network.similar(self._item_numbers.get(item_id, -1), k)
        return Found(self._rows(*found), personalized=True) if found else None

    def _history_of(self, user_id: str) -> Sequences:
        events = np.frombuffer(self._histories.get(user_id, b""), _event_type(self._timed))
        return self._history(events["item"], events["second"] if self._timed else None)

    def _history(self, items: np.ndarray, seconds: np.ndarray | None) -> Sequences:
        times = (
            np.full(len(items), self._bundle.as_of) if seconds is None else seconds.astype(np.int64) * 10**6
        )
        return Sequences(np.zeros(1, np.int32), np.array([0, len(items)]), items, times)

    def _recommend(
        self,
        history: Sequences,
        k: int,
        at: float | None,
        user_id: str | None,
        context: Mapping[str, object] | None = None,
    ) -> Found:
        time = None if at is None else np.array([math.floor(at) * 10**6])
        found = self._bundle.recommend(pa.array([user_id], pa.string()), history, k, time, context)
        listed = found.items[0] >= 0
        return Found(self._rows(found.items[0, listed], found.scores[0, listed]), bool(found.personalized[0]))

    def _rows(self, items: np.ndarray, scores: np.ndarray) -> list[dict[str, object]]:
        return [
            {"item_id": self._ids[item], "rank": rank, "score": score, "title": self._titles[item]}
            for rank, (item, score) in enumerate(zip(items.tolist(), scores.tolist(), strict=True), 1)
        ]


def _event_type(timed: bool) -> np.dtype:
    return np.dtype([("item", np.int32), ("second", np.int64)][: 1 + timed])


def _histories(dataset: Artifact, item_ids: pa.ChunkedArray, rules: Rules, timed: bool) -> dict[str, bytes]:
    """Each user's events, with items numbered as in `item_ids`. Bytes take a third of an array's overhead."""
    user_ids = read_parquet(dataset, "users.parquet")["user_id"].combine_chunks()
    numbers = numbers_in(read_parquet(dataset, "items.parquet", ["item_id"])["item_id"], item_ids)
    histories: dict[str, bytes] = {}
    for _, table in Shards(dataset, "histories").scan():
        rows = Sequences.from_arrow(table)
        events = np.empty(len(rows.items), _event_type(timed))
        events["item"] = numbers[rows.items]
        if timed:
            events["second"] = rows.times // 1_000_000
        content, ends = events.tobytes(), (events.itemsize * rows.offsets).tolist()
        users = user_ids.take(rows.users).to_pylist()
        histories.update(
            (user, content[start:end])
            for user, start, end in zip(users, ends, ends[1:], strict=False)
            if user not in rules.excluded
        )
    return histories
