"""What the Dagster UI shows of a checkpoint and of an evaluation."""

import base64
from typing import Any

import dagster as dg

from rec_pipeline.evaluation.charts import line_charts
from rec_pipeline.steps.evaluation import REPORT
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.training.history import History


def checkpoint_metadata(checkpoint: Artifact) -> dict[str, Any]:
    facts, train = checkpoint.facts, checkpoint.settings["train"]
    metric = train["early_stopping"]["metric"]
    plan = [shard | {"ranks": ", ".join(map(str, shard["ranks"]))} for shard in facts["plan"]]
    return {
        "loss curve": _curves(History.model_validate(facts["history"]), metric),
        f"validation {metric}": facts["best"]["metrics"][metric],
        "best step": facts["best"]["step"],
        **{name: facts[name] for name in ("steps", "resumed_from_step", "tables", "weights_sha256")},
        **facts["train"],
        **facts["placement"],
        "precision": train["precision"],
        "sharding plan": _table(plan),
    }


def evaluation_metadata(evaluation: Artifact) -> dict[str, Any]:
    facts = evaluation.facts
    rows = [
        {"metric": name, "model": f"{facts['metrics'][name]:.4f}", "95% interval": f"{low:.4f} to {high:.4f}"}
        | {baseline: f"{theirs[name]:.4f}" for baseline, theirs in facts["baselines"].items()}
        for name, (low, high) in facts["intervals"]["model"].items()
    ]
    return {
        "comparison": _table(rows),
        "test users": facts["users"],
        **facts["metrics"],
        "report": dg.MetadataValue.path(evaluation.file(REPORT)),
    }


def _table(rows: list[dict[str, Any]]) -> dg.MetadataValue:
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows])


def _curves(history: History, metric: str) -> dg.MetadataValue:
    ends = [sum(epoch.steps for epoch in history.epochs[: count + 1]) for count in range(len(history.epochs))]
    picture = line_charts(
        {
            "training loss": [(step, epoch.loss) for step, epoch in zip(ends, history.epochs, strict=True)],
            f"validation {metric}": [(one.step, one.metrics[metric]) for one in history.validations],
        },
        along="step",
    )
    encoded = base64.b64encode(picture.encode()).decode()
    return dg.MetadataValue.md(f"![Loss and validation curves](data:image/svg+xml;base64,{encoded})")
