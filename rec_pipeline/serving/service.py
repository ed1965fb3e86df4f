"""One bundle, made ready to answer single requests quickly."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.operations import FaissSearch, ServeSettings
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.serving.bundle import Bundle
from rec_pipeline.serving.reranking import Reranker
from rec_pipeline.serving.rules import Rules
from rec_pipeline.serving.search import build_search, recall
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet

_RECALL_USERS = 200


@dataclass(frozen=True)
class Found:
    items: list[dict[str, object]]
    """`item_id`, `rank`, `score` and `title`."""
    personalized: bool


@dataclass(frozen=True)
class _History:
    items: np.ndarray
    """Numbered as the bundle's are, and -1 where it lacks one."""
    seconds: np.ndarray | None
    """Unix time. Without it, all events count as having just happened."""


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
        self._histories = _histories(dataset, bundle.items["item_id"], rules, bundle.retriever.reads_times)

        offered = np.flatnonzero(bundle.offered[bundle.from_model[:-1]])
        vectors = bundle.retriever.vectors(torch.from_numpy(offered)).numpy()
        self._found_to_item = bundle.from_model[offered]
        self._search = build_search(vectors, settings.search)
        self.search_recall = 1.0
        """The share of exact search's top 10 that the search finds, on a sample of known users."""
        sample = (self._history_of(user) for user in islice(self._histories, _RECALL_USERS))
        queries = [query for query in map(self._query, sample) if query is not None]  # Warms torch up too.
        if isinstance(settings.search, FaissSearch) and queries and len(vectors):
            self.search_recall = recall(self._search, vectors, np.stack(queries))

    def for_user(self, user_id: str, k: int, at: float | None = None) -> Found:
        """Times are Unix seconds, with the default of `Bundle.lists`."""
        return self._after(self._history_of(user_id), k, at, user_id)

    def for_history(
        self,
        item_ids: Sequence[str],
        k: int,
        times: Sequence[float] | None = None,
        at: float | None = None,
        user_id: str | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Found:
        """Only a ranker reads `user_id` and `context`."""
        if context and (reranker := self._bundle.reranker):
            reranker.check_context(context, self._bundle.wanted(k), self._max_values)
        items = np.array([self._item_numbers.get(item, -1) for item in item_ids], np.int32)
        if (items < 0).any():
            self._known.refuse_misspelt(pa.array(item_ids, pa.string()), "history")
        return self._after(
            _History(items, None if times is None else np.floor(times).astype(np.int64)),
            k,
            at,
            None if user_id in self._rules.excluded else user_id,
            context,
        )

    def similar(self, item_id: str, k: int) -> Found | None:
        """None for an item that the model does not know."""
        item = self._item_numbers.get(item_id, -1)
        if (row := self._bundle.to_model[item]) < 0:
            return None
        vector = self._bundle.retriever.vectors(torch.tensor([row]))[0].numpy()
        return Found(self._rows(*self._best(vector, np.array([item]), k)), personalized=True)

    def _history_of(self, user_id: str) -> _History:
        events = np.frombuffer(
            self._histories.get(user_id, b""), _event_type(self._bundle.retriever.reads_times)
        )
        return _History(events["item"], events["second"] if self._bundle.retriever.reads_times else None)

    def _after(
        self,
        history: _History,
        k: int,
        at: float | None,
        user_id: str | None,
        context: Mapping[str, object] | None = None,
    ) -> Found:
        seen = np.unique(history.items) if self._bundle.filter_seen else history.items[:0]
        if (query := self._query(history, at)) is None:
            return Found(self._rows(*self._bundle.popular(seen, k)), personalized=False)
        items, scores = self._best(query, seen, self._bundle.wanted(k))
        if self._bundle.reranker:
            events = Sequences(np.zeros(1), np.array([0, len(history.items)]), history.items, history.items)
            user = pa.array([user_id], pa.string())
            [items], [scores] = self._bundle.reranked(user, events, items[None], scores[None], k, context)
        return Found(self._rows(items, scores), personalized=True)

    def _query(self, history: _History, at: float | None = None) -> np.ndarray | None:
        rows = self._bundle.to_model[history.items]
        if not (known := rows >= 0).any():
            return None
        ages, as_of = np.zeros_like(rows), self._bundle.as_of // 1_000_000
        if history.seconds is not None and as_of:
            ages = (max(as_of, history.seconds[-1]) if at is None else math.floor(at)) - history.seconds
        return self._bundle.retriever.query(rows[known], ages[known]).numpy()

    def _best(self, query: np.ndarray, barred: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        found, scores = self._search(query, k + len(barred))
        items, unwanted = self._found_to_item[found], set(barred.tolist())
        kept = [place for place, item in enumerate(items.tolist()) if item not in unwanted][:k]
        return items[kept], scores[kept]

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
