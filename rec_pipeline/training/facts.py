"""The facts of trained weights: a `checkpoint`, or its catch-up, the `refit`."""

from datetime import date, timedelta
from typing import Literal, Self

from pydantic import BaseModel

from rec_pipeline.config.placement import Placement
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.facts import Facts
from rec_pipeline.tables.spec import Shard
from rec_pipeline.training.history import History, Pace, Validation


class Lineage(BaseModel):
    """What a checkpoint has learned from. It outlasts the dataset. A log without times gives no dates."""

    split: str
    last_day: date | None
    """Of the dataset's events."""
    trained_through: date | None
    """No later day's event has been trained on."""
    excluded_users: str
    """The digest of their list."""
    parent: str | None = None
    """The checkpoint that training started from."""
    full_training_day: date | None = None
    """The `last_day` of the ancestor that was trained from scratch."""

    @staticmethod
    def of(checkpoint: Artifact) -> "Lineage":
        return CheckpointFacts.of(checkpoint).lineage

    @classmethod
    def from_scratch(cls, dataset: Artifact) -> Self:
        facts = DatasetFacts.of(dataset)
        through = facts.windows.validation.first_day - timedelta(days=1) if facts.windows else facts.last_day
        return cls(
            split=dataset.settings["split"]["kind"],
            last_day=facts.last_day,
            trained_through=through,
            excluded_users=dataset.inputs["excluded_users"],
            full_training_day=facts.last_day,
        )


class TrainingFacts(Facts):
    """What the ranks report."""

    steps: int
    loop_seconds: float
    resumed_from_step: int | None
    best: Validation
    train: Pace
    history: History
    tables: Literal["local", "sharded"]
    plan: list[Shard]
    placement: Placement
    peak_memory_bytes: list[int]
    """Of each rank."""


class WeightsFacts(TrainingFacts):
    weights_sha256: str
    increment: dict[str, int] | None
    """The facts of the `increment`, if training went on from a parent."""


class CheckpointFacts(WeightsFacts):
    lineage: Lineage
    start: str
    """A sentence on where training started from, and why."""


class RefitFacts(WeightsFacts):
    sane: bool
    """If not, the evaluated weights are served instead."""
    reason: str
