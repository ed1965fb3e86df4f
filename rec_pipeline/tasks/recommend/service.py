"""One bundle, made ready to answer single requests quickly."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.config.project import Project
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.serving.rules import Rules, as_in_current_lists, served_ranker
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.bundle import Bundle, Night
from rec_pipeline.tasks.recommend.holdout import in_holdout
from rec_pipeline.tasks.recommend.lists_step import published_night
from rec_pipeline.tasks.recommend.nightly_lists import nightly_lists
from rec_pipeline.tasks.recommend.sources.network.source import IndexedNetworkSource

_RECALL_USERS = 200
_RECENT_SHOWN = 3


@dataclass(frozen=True)
class Found:
    items: list[dict[str, object]]
    """`item_id`, `rank`, `score` and `title`."""
    personalized: bool
    holdout: bool = False


def open_champion(
    store: Store, artifact: Artifact, project: Project, search: ExactSearch | FaissSearch | None = None
) -> tuple[Bundle, Night, Rules]:
    """The champion as the current lists have it: with their rules, ranker, histories and counts."""
    project, cpu, reranker = as_in_current_lists(store, project), torch.device("cpu"), None
    if project.recommend.rerank and (ranker := served_ranker(project, artifact)):
        reranker = Reranker(ranker, project.recommend.rerank.candidates, cpu)
    night, rules = Night.of(store, published_night(store, artifact)), Rules.in_force(store, project)
    return Bundle(artifact, cpu, rules, reranker, night, search, project.recommend), night, rules


def stored_lists(
    store: Store, artifact: Artifact, project: Project, users: Sequence[str], k: int
) -> list[dict[str, Any]]:
    """What `recommend --json` prints. Unlike a server, it keeps only these users' histories."""
    (bundle, night, rules), wanted = open_champion(store, artifact, project), pa.array(users, pa.string())
    histories: dict[str, Sequences] = {}
    for user_ids, rows in night.histories(bundle, rules):
        histories |= {
            users[n]: rows.take([row]) for n, row in enumerate(numbers_in(wanted, user_ids)) if row >= 0
        }
    ids, titles = (bundle.items[name].to_pylist() for name in ("item_id", "title"))
    nobody = Sequences(
        np.zeros(1, np.int32), np.zeros(2, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int64)
    )

    def described(user: str, history: Sequences) -> dict[str, Any]:
        return {
            "user_id": user,
            "bundle": artifact.uri,
            "events": len(history.items),
            "recent": [
                titles[item] or ids[item] for item in history.items[history.items >= 0][-_RECENT_SHOWN:]
            ],
            "recommendations": _rows(
                ids, titles, *_listed(bundle.recommend(pa.array([user]), bundle.query(history), k), 0, k)
            ),
        }

    return [described(user, histories.get(user, nobody)) for user in users]


class Service:
    """Nothing in it changes once it is made, so any number of threads can use it."""

    def __init__(self, store: Store, artifact: Artifact, project: Project) -> None:
        self.artifact, self._max_values = artifact, project.serve.max_request_size
        self._bundle, night, self._rules = open_champion(store, artifact, project, project.serve.search)
        bundle, self._known = self._bundle, self._bundle.known
        self._ids, self._titles = (bundle.items[name].to_pylist() for name in ("item_id", "title"))
        self._item_numbers = {item: number for number, item in enumerate(self._ids)}
        self._user_rows: dict[str, int] = {}
        parts = []
        for user_ids, histories in night.histories(bundle, self._rules):
            self._user_rows.update(zip(user_ids.to_pylist(), count(len(self._user_rows))))
            parts.append(histories)
        self._histories = Sequences.concatenate(parts)
        self._nightly = nightly_lists(
            store, bundle, night, self._rules, pa.array(self._user_rows.keys(), pa.string())
        )
        assert isinstance(bundle.network, IndexedNetworkSource)
        self._network, sample = bundle.network, self._histories.slice(0, _RECALL_USERS)
        self.search_recall = self._network.recall(sample, np.full(len(sample), bundle.as_of))
        """The share of exact search's top 10 that the search finds, on a sample of known users."""
        self.for_history(self._ids[:1], 1)  # Warms the libraries up.

    def for_user(self, user_id: str, k: int, at: float | None = None) -> Found:
        """Times are Unix seconds, with the default of `Bundle.recommend`."""
        row, nightly = self._user_rows.get(user_id), self._nightly
        if nightly and row is not None and at is None and k <= nightly.items.shape[1]:
            [held_out] = in_holdout(pa.array([user_id]), self._bundle.policy.holdout).tolist()
            return Found(_rows(self._ids, self._titles, *_listed(nightly, row, k)), not held_out, held_out)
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
        return Found(_rows(self._ids, self._titles, *found), personalized=True) if found else None

    def _history_of(self, user_id: str) -> Sequences:
        row = self._user_rows.get(user_id)
        return (
            self._history(np.zeros(0, np.int32), None) if row is None else self._histories.slice(row, row + 1)
        )

    def _history(self, items: np.ndarray, seconds: np.ndarray | None) -> Sequences:
        times = (
            np.full(len(items), self._bundle.as_of) if seconds is None else seconds.astype(np.int64) * 10**6
        )
        order = np.argsort(times, kind="stable")
        return Sequences(np.zeros(1, np.int32), np.array([0, len(items)]), items[order], times[order])

    def _recommend(
        self,
        history: Sequences,
        k: int,
        at: float | None,
        user_id: str | None,
        context: Mapping[str, object] | None = None,
    ) -> Found:
        time = None if at is None else np.array([math.floor(at) * 10**6])
        query = self._bundle.query(history, time)
        found = self._bundle.recommend(pa.array([user_id], pa.string()), query, k, context=context)
        rows = _rows(self._ids, self._titles, *_listed(found, 0, k))
        return Found(rows, bool(found.personalized[0]), bool(found.held_out[0]))


def _listed(found: Ranking, row: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `k` items and scores of one list."""
    places = np.flatnonzero(found.items[row, :k] >= 0)
    return found.items[row, places], found.scores[row, places]


def _rows(
    ids: list[str], titles: list[str | None], items: np.ndarray, scores: np.ndarray
) -> list[dict[str, object]]:
    return [
        {"item_id": ids[item], "rank": rank, "score": score, "title": titles[item]}
        for rank, (item, score) in enumerate(zip(items.tolist(), scores.tolist(), strict=True), 1)
    ]
