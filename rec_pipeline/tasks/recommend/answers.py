"""Answers to single requests, by ids. The server and the command `recommend` give these."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rec_pipeline.config.outputs import ListKind
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.users import other_spelling
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.rules import Rules
from rec_pipeline.tasks.recommend.bundle import NO_LIMITS, Bundle, Limits, Related
from rec_pipeline.tasks.recommend.policy import Lists
from rec_pipeline.tasks.recommend.sources.base import reason_names

_UNSTATED = {"types": 0, "orders": 0}
"""What an event has that comes with only its item. The other columns are NaN."""
_NOBODY = Sequences(
    np.zeros(1, np.int32), np.zeros(2, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int64)
)


@dataclass(frozen=True)
class Found:
    items: list[dict[str, Any]]
    """`item_id`, `rank`, `score`, `title` and `reason`."""
    personalized: bool
    holdout: bool


@dataclass(frozen=True)
class Events:
    items: Sequence[str] = ()
    times: Sequence[float] | None = None
    """In Unix seconds. Without them, the events are one basket that has just happened."""


NO_EVENTS = Events()


class Answers(ABC):
    """Times are Unix seconds, with the default of `Bundle.query`. Only a ranker reads a `context`."""

    def __init__(self, bundle: Bundle, rules: Rules) -> None:
        self.bundle, self._rules = bundle, rules
        self._titles = bundle.items["title"].to_pylist()
        self._ids = list(bundle.numbers)

    @abstractmethod
    def _stored(self, user_id: str) -> Sequences | None:
        """The history behind the current lists."""

    def history_of(self, user_id: str | None) -> Sequences:
        """Refuses a known user's id in another spelling, which would quietly get the trending items."""
        if user_id is None:
            return _NOBODY
        if history := self._stored(user_id):
            return history
        if (meant := other_spelling(user_id)) and user_id not in self._rules.excluded and self._stored(meant):
            raise RequestError(f"The user {user_id!r} is known only as {meant!r}. Spell ids as in the log.")
        return _NOBODY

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
        history = self._joined(self.history_of(user_id), recent, at, "recent")
        return self._personal(history, user_id, k, at, kind, limits, context)

    def for_history(
        self,
        events: Events,
        k: int,
        at: float | None = None,
        kind: ListKind = "for_you",
        limits: Limits = NO_LIMITS,
        user_id: str | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Found:
        at = None if events.times is None else at
        return self._personal(
            self._joined(_NOBODY, events, at, "history"), user_id, k, at, kind, limits, context
        )

    def rerank(
        self,
        user_id: str,
        item_ids: Sequence[str],
        recent: Events = NO_EVENTS,
        limits: Limits = NO_LIMITS,
        context: Mapping[str, object] | None = None,
    ) -> Found:
        """Items that the model does not know come last, in the order given."""
        history = self._joined(self.history_of(user_id), recent, None, "recent")
        known, unknown = self.bundle.given(item_ids, limits)
        query = self.bundle.query(history, limits=limits)
        return self._found(
            self.bundle.policy.order(query, known, len(unknown), self._asking(user_id), context), unknown
        )

    def related(self, kind: Related, item_id: str, k: int, limits: Limits = NO_LIMITS) -> Found | None:
        """None for an item that the model does not know."""
        item = np.array([self.bundle.numbers.get(item_id, -1)], np.int32)
        return (
            self._found(self.bundle.related(kind, item, k, limits))
            if self.bundle.relates(kind, item)[0]
            else None
        )

    def trending(self, k: int, limits: Limits = NO_LIMITS) -> Found:
        return self._found(self.bundle.trending(k, limits))

    def name_of(self, item: int) -> str:
        return self._titles[item] or self._ids[item]

    def _personal(
        self,
        history: Sequences,
        user_id: str | None,
        k: int,
        at: float | None,
        kind: ListKind,
        limits: Limits,
        context: Mapping[str, object] | None,
    ) -> Found:
        query = self.bundle.query(history, None if at is None else np.array([math.floor(at) * 10**6]), limits)
        shape = self.bundle.shape(kind, limits, explained=True)
        return self._found(self.bundle.recommend(self._asking(user_id), query, k, shape, context))

    def _asking(self, user_id: str | None) -> pa.Array:
        return pa.array([None if user_id in self._rules.excluded else user_id], pa.string())

    def _joined(self, history: Sequences, events: Events, at: float | None, name: str) -> Sequences:
        if not events.items:
            return history
        items = np.append(history.items, self.bundle.numbers_of(events.items, name))
        if events.times is not None:
            added = np.floor(events.times).astype(np.int64) * 10**6
        else:
            added = np.full(len(events.items), self.bundle.as_of if at is None else math.floor(at) * 10**6)
        order = np.argsort(times := np.append(history.times, added), kind="stable")
        columns = {
            name: np.append(own, np.full(len(added), _UNSTATED.get(name, np.nan), own.dtype))[order]
            for name, own in history.columns.items()
        }
        return Sequences(history.users, np.array([0, len(items)]), items[order], times[order], columns)

    def _found(self, lists: Lists, unknown: Sequence[str] = ()) -> Found:
        def named(item: int) -> dict[str, str | None]:
            if 0 <= item < len(self._ids):
                return {"item_id": self._ids[item], "title": self._titles[item]}
            return {"item_id": unknown[item - len(self._ids)] if item >= 0 else None, "title": None}

        assert lists.reasons
        reasons = reason_names()
        columns = (lists.items, lists.scores, lists.reasons.sources, lists.reasons.items)
        listed = (row for row in zip(*(column[0].tolist() for column in columns), strict=True) if row[0] >= 0)
        rows = [
            {
                **named(item),
                "rank": rank,
                "score": score,
                "reason": {"source": reasons[source], **named(cause)},
            }
            for rank, (item, score, source, cause) in enumerate(listed, 1)
        ]
        return Found(rows, bool(lists.personalized[0]), bool(lists.held_out[0]))
