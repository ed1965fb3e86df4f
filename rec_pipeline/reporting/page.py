"""From artifacts to the page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rec_pipeline.config.model import task_of
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.evaluation.outcomes.facts import Outcome
from rec_pipeline.reporting.charts import line_chart
from rec_pipeline.reporting.subject import NAMES, Subject
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.training.facts import CheckpointFacts


def render(subject: Subject, template: str, details: Mapping[str, Any]) -> str:
    """A task's `template` extends `report.html`, and reads its `details` too.

    Every value is escaped, so users' ids and titles stay text.
    """
    facts, theirs = EvaluationFacts.of(subject.evaluation), subject.champion_evaluation
    task = task_of(subject.checkpoint.settings)
    models = {"model": facts} | ({"champion": EvaluationFacts.of(theirs)} if theirs else {})
    scores = {name: (own.metrics, own.intervals["model"]) for name, own in models.items()}
    scores |= {name: (own, facts.intervals.get(name, {})) for name, own in facts.baselines.items()}
    verdicts = _same_metric([*subject.earlier_verdicts, subject.verdict]) if subject.verdict else []
    templates = Environment(
        loader=PackageLoader("rec_pipeline.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"count": "{:,}".format, "score": "{:.4f}".format}
    return templates.from_string(template).render(
        **vars(subject),
        **details,
        task=task,
        facts=facts,
        data=DatasetFacts.of(subject.dataset),
        training=CheckpointFacts.of(subject.checkpoint),
        gate=VerdictFacts.of(subject.verdict) if subject.verdict else None,
        verdicts=verdicts,
        names=NAMES,
        models=models,
        scores=scores,
        curves=learning_curves(subject.checkpoint),
        trend=_trend(verdicts, subject.verdict.settings["metric"]) if subject.verdict else None,
        outcome_trend=_outcome_trend(subject.outcomes),
    )


def learning_curves(checkpoint: Artifact) -> list[str]:
    history = CheckpointFacts.of(checkpoint).history
    metric = checkpoint.settings["train"]["early_stopping"]["metric"]
    ends = np.cumsum([epoch.steps for epoch in history.epochs]).tolist()
    losses = [(step, epoch.loss) for step, epoch in zip(ends, history.epochs, strict=True)]
    validations = [(one.step, one.metrics[metric]) for one in history.validations]
    return [line_chart("Training loss", {"": losses}), line_chart(f"Validation {metric}", {"": validations})]


def _same_metric(verdicts: Sequence[Artifact]) -> list[VerdictFacts]:
    """Those that were judged by the metric of the last."""
    metric = verdicts[-1].settings["metric"]
    return [VerdictFacts.of(one) for one in verdicts if one.settings["metric"] == metric]


def _trend(verdicts: Sequence[VerdictFacts], metric: str) -> str | None:
    dated = {one.last_day.toordinal(): one for one in verdicts if one.last_day}
    if len(dated) < 2:
        return None
    lines: dict[str, list[tuple[float, float]]] = defaultdict(list, model=[], champion=[])
    for day, facts in sorted(dated.items()):
        champion = {"champion": facts.comparison.champion} if facts.comparison else {}
        for name, score in (facts.scores | champion).items():
            lines[name].append((day, score))
    named = {(NAMES | {"model": "Candidate"})[name]: points for name, points in lines.items()}
    return line_chart(f"Test {metric} by date", named, _spell_day)


def _outcome_trend(outcomes: Sequence[Outcome]) -> str:
    scores: dict[str, dict[date, float | None]] = {
        "Reached": {one.as_of: one.personalized.ndcg for one in outcomes},
        "Promised": {one.as_of: one.promised["ndcg@10"] for one in outcomes if one.promised},
    }
    lines = {
        name: [(day.toordinal(), score) for day, score in own.items() if score is not None]
        for name, own in scores.items()
    }
    return line_chart("Personalized lists' ndcg@10 by date", lines, _spell_day) if any(lines.values()) else ""


def _spell_day(ordinal: float) -> str:
    return date.fromordinal(int(ordinal)).isoformat()
