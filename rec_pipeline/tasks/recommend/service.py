"""The champion, made ready to answer: for a server, and for one user."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.config.outputs import ListKind
from rec_pipeline.config.project import Project
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.serving.rankers import served_ranker
from rec_pipeline.serving.rules import Rules, as_in_current_lists
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.answers import NO_EVENTS, Answers, Events, Found
from rec_pipeline.tasks.recommend.bundle import NO_LIMITS, Bundle, Limits, Night
from rec_pipeline.tasks.recommend.item_columns import item_columns_in_force
from rec_pipeline.tasks.recommend.known_users import KnownUsers
from rec_pipeline.tasks.recommend.lists_step import published_night
from rec_pipeline.tasks.recommend.nightly_lists import NightlyLists

_RECALL_USERS = 200


def open_champion(
    store: Store, artifact: Artifact, project: Project, search: ExactSearch | FaissSearch | None = None
) -> tuple[Bundle, Night, Rules]:
    """The champion as the current lists have it: with their rules, ranker, histories and counts."""
    project, cpu, reranker = as_in_current_lists(store, project), torch.device("cpu"), None
    if project.recommend.rerank and (ranker := served_ranker(project, artifact)):
        reranker = Reranker(ranker, project.recommend.rerank.candidates, cpu)
    night, rules = Night.of(store, published_night(store, artifact)), Rules.in_force(store, project)
    columns = item_columns_in_force(store, project, artifact)
    return Bundle(artifact, cpu, rules, reranker, night, search, project.recommend, columns), night, rules


class Inquiry(Answers):
    """Unlike a server, it keeps only the histories that it is asked for."""

    def __init__(self, store: Store, artifact: Artifact, project: Project) -> None:
        bundle, self._night, rules = open_champion(store, artifact, project)
        super().__init__(bundle, rules)
        self._found_before: dict[str, Sequences | None] = {}

    def _stored(self, user_id: str) -> Sequences | None:
        if user_id not in self._found_before:
            parts = self._night.histories(self.bundle, self._rules)
            places = ((numbers_in(pa.array([user_id]), ids), rows) for ids, rows in parts)
            self._found_before[user_id] = next((rows.take(row) for row, rows in places if row[0] >= 0), None)
        return self._found_before[user_id]


class Service(Answers):
    """Nothing in it changes once it is made, so any number of threads can use it."""

    def __init__(self, store: Store, artifact: Artifact, project: Project) -> None:
        self.artifact, self._max_values = artifact, project.serve.max_request_size
        bundle, night, rules = open_champion(store, artifact, project, project.serve.search)
        super().__init__(bundle, rules)
        numbering = [artifact.version, night.sources and night.sources.version]
        self._users = KnownUsers(night.dataset, bundle.policy.item_ids, rules.excluded, numbering)
        self._nightly = NightlyLists.find(store, bundle, night, rules, self._users)
        sample = self._users.histories.slice(0, _RECALL_USERS)
        self.search_recall = bundle.network.recall(sample, np.full(len(sample), bundle.as_of))
        """The share of exact search's top 10 that the search finds, on a sample of known users."""
        self.for_history(Events([self._ids[0], ""]), 1)  # Warms the libraries up.
        self.related("together", self._ids[0], 1)
        self.related("similar", self._ids[bundle.network.to_network.argmax()], 1)  # It has its own index.

    def for_user(
        self,
        user_id: str,
        k: int,
        at: float | None = None,
        kind: ListKind = "for_you",
        limits: Limits = NO_LIMITS,
        recent: Events = NO_EVENTS,
        context: Mapping[str, object] | None = None,
    ) -> Found:
        is_plain = at is None and kind == "for_you" and not (limits or recent.items or context)
        row = self._users.row(user_id) if is_plain and self._nightly else None
        if self._nightly and row is not None and (lists := self._nightly.of(row, k)):
            return self._found(lists)
        return super().for_user(user_id, k, at, kind, limits, recent, context)

    def check_context(self, context: Mapping[str, object], k: int) -> None:
        if context and (reranker := self.bundle.reranker):
            reranker.check_context(context, self.bundle.policy.retrieved(k), self._max_values)

    def _stored(self, user_id: str) -> Sequences | None:
        row = self._users.row(user_id)
        return None if row is None else self._users.histories.slice(row, row + 1)
