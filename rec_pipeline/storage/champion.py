"""The promotion log, `promotions/`. It is append-only, and its last entry names the served bundle.

An entry is created only if its number is free. Of two concurrent writers, one wins and the other retries.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, Field

from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, Artifact
from rec_pipeline.storage.store import Store

Redate = Callable[[date], date]
"""Corrects a promotion's recorded `last_day` to the one that the current event log supports."""
_LOG = "promotions"


def policy_of(inputs: Mapping[str, str | None]) -> str:
    """Identifies what the gate judges: the weights among these inputs, and what is served with them."""
    return "+".join(filter(None, map(inputs.get, ("checkpoint", "blend", "ranker", "scoring"))))


class Promotion(BaseModel):
    format: int = FORMAT
    action: Literal["gate", "promote", "rollback"] = "gate"
    """What made the bundle the champion: a run, or one of the two commands."""
    bundle: str
    """The bundle's version. `checkpoint` and `verdict` are versions too."""
    checkpoint: str
    """The evaluated weights, from before any catch-up."""
    blend: str | None = None
    ranker: str | None = None
    """The checkpoint of the ranker that it was judged with, in that model's store."""
    scoring: str | None = None
    """A hash of that ranker's `impressions`, whose score weights and context can change without training."""
    verdict: str | None
    last_day: date | None
    """The last day of events in the model's dataset; `None` for a log without times."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def policy(self) -> str:
        return policy_of(dict(self))

    def is_later_than(self, day: date | None, redate: Redate | None = None) -> bool:
        if not (self.last_day and day and self.last_day > day):
            return False
        return not redate or redate(self.last_day) > day


@dataclass(frozen=True)
class PromotionLog:
    entries: list[Promotion]
    """The whole log, oldest first."""
    last_number: int = 0

    @classmethod
    def read(cls, store: Store) -> "PromotionLog":
        numbers = store.log_numbers(_LOG)
        return cls(store.read_log(_LOG, Promotion, numbers), max(numbers, default=0))

    @property
    def champion(self) -> Promotion | None:
        return self.entries[-1] if self.entries else None

    @cached_property
    def standing(self) -> list[Promotion]:
        """The promotions that no rollback has undone, oldest first. The last is the champion's."""
        standing: list[Promotion] = []
        for entry in self.entries:
            standing = standing[:-1] if entry.action == "rollback" else [*standing, entry]
        return standing

    def rolled_back(self, field: Literal["bundle", "checkpoint"]) -> set[str]:
        ever, still = ({getattr(one, field) for one in entries} for entries in (self.entries, self.standing))
        return ever - still

    def obstacle(
        self, candidate: Promotion, compared_with: str | None, redate: Redate | None = None
    ) -> str | None:
        """Why a candidate that passed the gate against the policy `compared_with` cannot be promoted."""
        if not (champion := self.champion) or champion.bundle == candidate.bundle:
            return None
        if champion.is_later_than(candidate.last_day, redate):
            return f"The champion has seen later events, up to {champion.last_day}."
        if candidate.bundle in self.rolled_back("bundle"):
            return "It was rolled back, so only `rec-pipeline promote` brings it back."
        if champion.policy == candidate.policy:  # The same, perhaps with new titles.
            return None
        misdated = champion.action == "gate" and champion.is_later_than(candidate.last_day)
        if misdated and [entry.policy for entry in self.standing[-2:-1]] == [candidate.policy]:
            return None  # It was replaced on account of events that no longer count.
        if any(entry.policy == candidate.policy for entry in self.entries):
            return "It has been replaced as the champion, so only `rec-pipeline promote` brings it back."
        if champion.policy != compared_with:
            return f"It has not been compared with the champion, checkpoint {champion.checkpoint}."
        return None


def current_champion(store: Store) -> Promotion | None:
    return next(iter(store.read_log(_LOG, Promotion, store.log_numbers(_LOG)[-1:])), None)


def change_champion(store: Store, choose: Callable[[PromotionLog], Promotion | None]) -> PromotionLog:
    """Appends the entry that `choose` returns, retrying if another writer came first. Returns the new log."""
    while True:
        log = PromotionLog.read(store)
        if not (entry := choose(log)):
            return log
        if files.create(store.log_entry(_LOG, log.last_number + 1), entry.model_dump_json(indent=1).encode()):
            return PromotionLog([*log.entries, entry], log.last_number + 1)


def promote(
    store: Store, candidate: Promotion, compared_with: str | None, redate: Redate | None = None
) -> str | None:
    """Promotes a model that passed the gate. Returns `None`, or the reason why it was not promoted."""

    def choose(log: PromotionLog) -> Promotion | None:
        serving = log.champion and log.champion.bundle == candidate.bundle
        return None if serving or log.obstacle(candidate, compared_with, redate) else candidate

    return change_champion(store, choose).obstacle(candidate, compared_with, redate)


def find_bundle(store: Store, version: str) -> Artifact | None:
    """The bundle of that version, or the latest one of that checkpoint."""
    latest_first = reversed(store.all("bundle"))
    return next((one for one in latest_first if version in (one.version, one.inputs["checkpoint"])), None)
