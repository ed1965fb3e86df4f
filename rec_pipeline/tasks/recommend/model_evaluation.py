"""A model's test and the gate's verdict, as `Recommender.evaluation` gives them."""

from datetime import date
from html import escape
from typing import Self

import pandas as pd
from pydantic import BaseModel, Field

from rec_pipeline.evaluation.facts import EvaluationFacts, Metrics
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import policy_of
from rec_pipeline.storage.store import Store

SAVED = "evaluation.json"
"""A file of a saved model. A bundle in a store has none."""


class Evaluation(BaseModel):
    """The figures are those of the held-out test periods, from before the model caught up on them."""

    last_day: date | None
    users: int
    """How many were tested."""
    passed: bool
    reason: str
    metrics: Metrics
    intervals: dict[str, list[float]]
    """The 95% interval of each of the `metrics` that has one."""
    baselines: dict[str, Metrics]
    sources: dict[str, Metrics]
    """Each source alone. Here `model` is the network."""
    report: str | None = Field(default=None, exclude=True, repr=False)
    """The HTML page, from `fit`. It shows some users' histories, so it is not saved with the model."""

    @classmethod
    def of(cls, evaluation: Artifact, verdict: Artifact) -> Self:
        facts, gate = EvaluationFacts.of(evaluation), VerdictFacts.of(verdict)
        return cls(
            last_day=gate.last_day,
            users=facts.targets,
            passed=gate.passed,
            reason=gate.reason,
            metrics=facts.metrics,
            intervals=facts.intervals["model"],
            baselines=facts.baselines,
            sources=facts.sources,
        )

    @classmethod
    def find(cls, bundle: Artifact) -> "Evaluation | None":
        """In a saved model, or in the store around the bundle."""
        if bundle.names(SAVED):
            return cls.model_validate_json(content) if (content := bundle.read(SAVED)) != b"null" else None
        store = Store(bundle.uri.removesuffix(f"/bundle/{bundle.version}"))
        for verdict in reversed(store.all("champion")):
            evaluation = store.find("evaluation", verdict.inputs["evaluation"])
            if evaluation and policy_of(verdict.inputs) == policy_of(bundle.inputs):
                return cls.of(evaluation, verdict)
        return None

    @property
    def table(self) -> pd.DataFrame:
        """A row for the `lists`, each baseline and each source, and a column for each metric of them all."""
        rows = {"lists": self.metrics, **self.baselines, **self.sources}
        return pd.DataFrame.from_dict(rows, orient="index").dropna(axis="columns")

    def __str__(self) -> str:
        return f"{self._verdict()}\n{self._at_ten().to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._verdict())}</p>{self._at_ten().to_html()}"

    def _at_ten(self) -> pd.DataFrame:
        return self.table.filter(regex="@10$").round(4)

    def _verdict(self) -> str:
        verb = "Passed" if self.passed else "Turned away by"
        return f"{verb} the gate, on {self.users:,} users. {self.reason}"
