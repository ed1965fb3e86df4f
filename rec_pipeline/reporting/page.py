"""From artifacts to the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Environment, PackageLoader, StrictUndefined

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.evaluation.metrics import per_user
from rec_pipeline.evaluation.results import (
    HEAD_SHARE,
    NEW_SHARE,
    RANK_COLUMNS,
    RANKS,
    SHORT_HISTORY,
    ranks_of,
    slices,
)
from rec_pipeline.reporting.charts import line_chart, share_chart
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.training.history import History

_SAMPLE_USERS = 6
_SHOWN_ITEMS = 5
_NAMES = {
    "model": "This model",
    "champion": "Champion",
    "popular": "Popular",
    "recent_popular": "Recent popular",
}
_SLICES = {
    "short_histories": f"Users with up to {SHORT_HISTORY} earlier events",
    "tail_items": f"Targets outside the {HEAD_SHARE:.0%} most popular items",
    "new_items": f"Targets among the newest {NEW_SHARE:.0%} of the items, or newer still",
    "cold_items": "Targets that this model has seen no event of",
}


@dataclass(frozen=True)
class Subject:
    """All that a report is about."""

    dataset: Artifact
    checkpoint: Artifact
    evaluation: Artifact
    titles: pa.Table
    verdict: Artifact | None
    champion_evaluation: Artifact | None
    """On the same dataset."""
    earlier_verdicts: list[Artifact]
    """Oldest first."""


def render(subject: Subject) -> str:
    """Every value is escaped, so users' ids and titles stay text."""
    facts, theirs = subject.evaluation.facts, subject.champion_evaluation
    models = {"model": facts} | ({"champion": theirs.facts} if theirs else {})
    scores = {name: (own["metrics"], own["intervals"]["model"]) for name, own in models.items()}
    scores |= {name: (metrics, facts["intervals"][name]) for name, metrics in facts["baselines"].items()}
    by_popularity = {
        _NAMES["model"]: facts["by_popularity"]["listed"],
        _NAMES["champion"]: theirs.facts["by_popularity"]["listed"] if theirs else [],
        "What users chose": facts["by_popularity"]["targets"],
    }
    fifths = ["top fifth", "second", "third", "fourth", "last fifth"]
    templates = Environment(
        loader=PackageLoader("rec_pipeline.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        **vars(subject),
        names=_NAMES,
        slices=_SLICES,
        sliced=_sliced(subject),
        models=models,
        scores=scores,
        curves=learning_curves(subject.checkpoint),
        popularity=share_chart("Listed items by their popularity", fifths, by_popularity),
        trend=_trend([*subject.earlier_verdicts, subject.verdict]) if subject.verdict else None,
        samples=_samples(subject),
    )


def learning_curves(checkpoint: Artifact) -> list[str]:
    history = History.model_validate(checkpoint.facts["history"])
    metric = checkpoint.settings["train"]["early_stopping"]["metric"]
    ends = np.cumsum([epoch.steps for epoch in history.epochs]).tolist()
    losses = [(step, epoch.loss) for step, epoch in zip(ends, history.epochs, strict=True)]
    validations = [(one.step, one.metrics[metric]) for one in history.validations]
    return [line_chart("Training loss", {"": losses}), line_chart(f"Validation {metric}", {"": validations})]


def _sliced(subject: Subject) -> dict[str, dict[str, float]]:
    """NDCG@10 on the model's slices, for the champion too: its own would hold other users."""
    ours = read_parquet(subject.evaluation, RANKS)
    ranks = {name: ranks_of(ours, column) for name, column in RANK_COLUMNS.items()}
    if subject.champion_evaluation:
        ranks["champion"] = ranks_of(read_parquet(subject.champion_evaluation, RANKS))
    return {
        group: {name: per_user("ndcg@10", own[among]).mean() for name, own in ranks.items() if among.any()}
        for group, among in slices(ours).items()
    }


def _trend(verdicts: Sequence[Artifact]) -> str | None:
    metric = verdicts[-1].settings["metric"]
    dated: dict[int, Mapping[str, Any]] = {
        date.fromisoformat(verdict.facts["last_day"]).toordinal(): verdict.facts
        for verdict in verdicts
        if verdict.facts["last_day"] and verdict.settings["metric"] == metric
    }
    if len(dated) < 2:
        return None
    lines: dict[str, list[tuple[float, float]]] = {name: [] for name in _NAMES}
    for day, facts in sorted(dated.items()):
        champion = {"champion": facts["comparison"]["champion"]} if facts["comparison"] else {}
        for name, score in (facts["scores"] | champion).items():
            lines[name].append((day, score))
    named = {(_NAMES | {"model": "Candidate"})[name]: points for name, points in lines.items()}
    return line_chart(f"Test {metric} by date", named, lambda day: date.fromordinal(int(day)).isoformat())


def _samples(subject: Subject) -> list[dict[str, Any]]:
    """The first test users. A hash orders them, so they are not chosen for their results."""
    shards = Shards(subject.dataset, "test")
    histories = Sequences.from_arrow(shards.read(shards.groups[0])[:_SAMPLE_USERS]).last(_SHOWN_ITEMS)
    item_ids = read_parquet(subject.dataset, "items.parquet", ["item_id"])["item_id"]

    def titled(ids: Sequence[str]) -> list[str]:
        wanted = pa.array(ids, pa.string())
        titles = subject.titles["title"].take(pc.index_in(wanted, subject.titles["item_id"])).to_pylist()
        return [title or item for item, title in zip(ids, titles, strict=True)]

    return [
        row
        | {
            "history": titled(item_ids.take(histories.take([number]).items).to_pylist()),
            "target": titled([row["item_id"]])[0],
            "top_items": titled(row["top_items"][:_SHOWN_ITEMS]),
        }
        for number, row in enumerate(read_parquet(subject.evaluation, RANKS)[: len(histories)].to_pylist())
    ]
