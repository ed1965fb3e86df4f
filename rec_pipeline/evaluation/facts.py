"""The facts of an `evaluation`. A test target is a user's next event, an impression or an edge."""

from typing import Any

from pydantic import BaseModel, Field, model_serializer, model_validator

from rec_pipeline.storage.facts import Facts, Omittable

Metrics = dict[str, float]


class ScoreFacts(Facts):
    targets: int = Field(alias="users")
    metrics: Metrics
    baselines: dict[str, Metrics]
    intervals: dict[str, dict[str, list[float]]]
    """The 95% interval of each metric, for the `model` and maybe the baselines."""


class Slice(BaseModel):
    """A part of the test targets. It is stored flat, with the count under `users`."""

    targets: int
    scores: dict[str, Metrics]
    """Of the `model` and each baseline; empty without targets."""

    @model_validator(mode="before")
    @classmethod
    def _from_stored(cls, fields: dict[str, Any]) -> dict[str, Any]:
        scores = dict(fields)
        return {"targets": scores.pop("users"), "scores": scores} if "users" in fields else fields

    @model_serializer
    def _as_stored(self) -> dict[str, Any]:
        return {"users": self.targets, **self.scores}


class EvaluationFacts(ScoreFacts):
    unit: str
    """What the targets are: users, impressions or edges."""
    slices: dict[str, Slice] = {}
    sources: dict[str, Metrics] = {}
    """Of each of a recommender's sources alone. Here `model` is its network."""
    request_time: str | None = None
    """Like the next, only of a model that reads times."""
    metrics_by_request_time: Omittable[dict[str, Metrics]] = None
    peak_memory_bytes: list[int] = []
    """Of each rank."""


class RankEvaluationFacts(EvaluationFacts):
    """Of a model that ranks each target among all items or nodes."""

    chance: dict[str, float]
    """The `mean` and `ceiling` of random lists' NDCG@10."""
