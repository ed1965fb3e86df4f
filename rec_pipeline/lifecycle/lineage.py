"""What a checkpoint has learned from. Its manifest keeps this, so it outlasts the dataset."""

import logging
from datetime import date, timedelta
from typing import Self

from pydantic import BaseModel

from rec_pipeline.storage.artifact import Artifact

log = logging.getLogger(__name__)


class Lineage(BaseModel):
    """The dates are none for a log without times."""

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

    @classmethod
    def of(cls, checkpoint: Artifact) -> Self:
        return cls.model_validate(checkpoint.facts["lineage"])

    @classmethod
    def from_scratch(cls, dataset: Artifact) -> Self:
        through = last_day = dataset.facts["last_day"]
        if windows := dataset.facts["windows"]:
            through = date.fromisoformat(windows["validation"]["first_day"]) - timedelta(days=1)
        return cls(
            split=dataset.settings["split"]["kind"],
            last_day=last_day,
            trained_through=through,
            excluded_users=dataset.inputs["excluded_users"],
            full_training_day=last_day,
        )


def warn_if_seen(model: str, trained_through: str | None, dataset: Artifact) -> None:
    """Of another model of the project, on which this one's test depends."""
    windows = dataset.facts["windows"]
    if trained_through and (not windows or trained_through >= windows["test"]["first_day"]):
        log.warning(
            "The model %s has been trained on days that this one is tested on, which can flatter the result. "
            "Give both the split `time`, with the same split.validation_days and split.test_days.",
            model,
        )
