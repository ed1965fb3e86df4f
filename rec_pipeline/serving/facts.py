"""The facts that the bundles of all tasks have."""

from datetime import date
from typing import Any, Literal, Self

from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.facts import Facts
from rec_pipeline.training.facts import WeightsFacts


class BundleFacts(Facts):
    items: int
    last_day: date | None
    """Of the events behind it."""
    weights: Literal["checkpoint", "refit"]
    weights_sha256: str

    @classmethod
    def made_from(cls, dataset: Artifact, weights: Artifact, **others: Any) -> Self:
        return cls(
            last_day=DatasetFacts.of(dataset).last_day,
            weights=weights.kind,
            weights_sha256=WeightsFacts.of(weights).weights_sha256,
            **others,
        )
