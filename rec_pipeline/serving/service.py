"""One bundle, made ready to answer single requests quickly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.operations import FaissSearch, ServeSettings
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.serving.bundle import Bundle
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


class Service:
    """Nothing in it changes once it is made, so any number of threads can use it."""

    def __init__(self, artifact: Artifact, dataset: Artifact, rules: Rules, settings: ServeSettings) -> None:
        self.artifact = artifact
        self._bundle = bundle = Bundle(artifact, torch.device("cpu"), rules)
        self._ids, self._titles = (bundle.items[name].to_pylist() for name in ("item_id", "title"))
        self._item_numbers = {item: number for number, item in enumerate(self._ids)}
        self._histories = _histories(dataset, bundle.items["item_id"], rules)

        offered = np.flatnonzero(bundle.offered[bundle.from_model[:-1]])
        vectors = bundle.retriever.vectors(torch.from_numpy(offered)).numpy()
        self._found_to_item = bundle.from_model[offered]
        self._search = build_search(vectors, settings.search)
        self.search_recall = 1.0
        """The share of exact search's top 10 that the search finds, on a sample of known users."""
        sample = [history for history, _ in zip(self._histories.values(), range(_RECALL_USERS), strict=False)]
        queries = [
            query for query in map(self._query, sample) if query is not None
        ]  # This warms torch up too.
        if isinstance(settings.search, FaissSearch) and queries and len(vectors):
            self.search_recall = recall(self._search, vectors, np.stack(queries))

    def for_user(self, user_id: str, k: int) -> Found:
        return self._after(np.frombuffer(self._histories.get(user_id, b""), np.int32), k)

    def for_history(self, item_ids: Sequence[str], k: int) -> Found:
        return self._after(np.array([self._item_numbers.get(item, -1) for item in item_ids], np.int32), k)

    def similar(self, item_id: str, k: int) -> Found | None:
        """None for an item that the model does not know."""
        item = self._item_numbers.get(item_id, -1)
        if (row := self._bundle.to_model[item]) < 0:
            return None
        return self._best(self._bundle.retriever.vectors(torch.tensor([row]))[0].numpy(), np.array([item]), k)

    def _after(self, history: np.ndarray, k: int) -> Found:
        seen = np.unique(history) if self._bundle.filter_seen else history[:0]
        if (query := self._query(history)) is None:
            return Found(self._rows(*self._bundle.popular(seen, k)), personalized=False)
        return self._best(query, seen, k)

    def _query(self, history: np.ndarray | bytes) -> np.ndarray | None:
        rows = self._bundle.to_model[np.frombuffer(history, np.int32)]
        rows = rows[rows >= 0]
        return self._bundle.retriever.query(rows).numpy() if len(rows) else None

    def _best(self, query: np.ndarray, barred: np.ndarray, k: int) -> Found:
        found, scores = self._search(query, k + len(barred))
        items = self._found_to_item[found]
        kept = np.flatnonzero(~np.isin(items, barred))[:k]
        return Found(self._rows(items[kept], scores[kept]), personalized=True)

    def _rows(self, items: np.ndarray, scores: np.ndarray) -> list[dict[str, object]]:
        return [
            {"item_id": self._ids[item], "rank": rank, "score": score, "title": self._titles[item]}
            for rank, (item, score) in enumerate(zip(items.tolist(), scores.tolist(), strict=True), 1)
        ]


def _histories(dataset: Artifact, item_ids: pa.ChunkedArray, rules: Rules) -> dict[str, bytes]:
    """Each user's items as int32, numbered as in `item_ids`. Bytes take a third of an array's overhead."""
    user_ids = read_parquet(dataset, "users.parquet")["user_id"].combine_chunks()
    numbers = numbers_in(read_parquet(dataset, "items.parquet", ["item_id"])["item_id"], item_ids).astype(
        np.int32
    )
    histories: dict[str, bytes] = {}
    for _, table in Shards(dataset, "histories").scan():
        rows = Sequences.from_arrow(table)
        content, ends = numbers[rows.items].tobytes(), (4 * rows.offsets).tolist()
        users = user_ids.take(rows.users).to_pylist()
        histories.update(
            (user, content[start:end]) for user, start, end in zip(users, ends, ends[1:], strict=False)
        )
    for user in rules.excluded_users:
        histories.pop(user, None)
    return histories
