"""What the Dagster UI shows of checkpoints, evaluations and verdicts."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from rec_pipeline.lifecycle.evaluation import FIGURES
from rec_pipeline.reporting.charts import side_by_side
from rec_pipeline.reporting.page import learning_curves
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.files import is_local

_BUCKETS_IN_BROWSER = "https://storage.cloud.google.com/"


def checkpoint_metadata(checkpoint: Artifact) -> dict[str, Any]:
    facts, train = checkpoint.facts, checkpoint.settings["train"]
    metric = train["early_stopping"]["metric"]
    plan = [shard | {"ranks": ", ".join(map(str, shard["ranks"]))} for shard in facts["plan"]]
    return {
        "loss curve": _curves(checkpoint),
        f"validation {metric}": facts["best"]["metrics"][metric],
        "start": facts["start"],
        **(facts["increment"] or {}),
        "best step": facts["best"]["step"],
        **{name: facts[name] for name in ("steps", "resumed_from_step", "tables", "weights_sha256")},
        **facts["train"],
        **facts["placement"],
        "precision": train["precision"],
        "sharding plan": _table(plan),
    }


def _metrics(facts: Mapping[str, Any]) -> dict[str, Any]:
    rows = [
        {"metric": name, "model": f"{facts['metrics'][name]:.4f}", "95% interval": f"{low:.4f} to {high:.4f}"}
        | {baseline: f"{theirs[name]:.4f}" for baseline, theirs in facts["baselines"].items()}
        for name, (low, high) in facts["intervals"]["model"].items()
    ]
    return {
        "comparison": _table(rows),
        f"test {facts.get('unit', 'users')}": facts["users"],
        **facts["metrics"],
    }


def reranking_metadata(reranking: Artifact) -> dict[str, Any]:
    facts = reranking.facts
    return _metrics(facts) | {
        "candidates": facts["candidates"],
        "targets retrieved": facts["retrieved_share"],
    }


def evaluation_metadata(evaluation: Artifact) -> dict[str, Any]:
    facts = evaluation.facts
    return {
        **_metrics(facts),
        "request time": facts["request_time"],
        **{
            f"ndcg@10 at the {time} time": own["ndcg@10"]
            for time, own in facts.get("metrics_by_request_time", {}).items()
        },
        "figures": dg.MetadataValue.path(evaluation.file(FIGURES)),
    }


def verdict_metadata(verdict: Artifact, report: str) -> dict[str, Any]:
    facts = verdict.facts
    in_browser = Path(report).as_uri() if is_local(report) else report.replace("gs://", _BUCKETS_IN_BROWSER)
    return {
        "passed": facts["passed"],
        "reason": facts["reason"],
        "checks": _table(facts["checks"]),
        "report": dg.MetadataValue.path(report),
        "open the report": dg.MetadataValue.url(in_browser),
    }


def refit_metadata(weights: Artifact) -> dict[str, Any]:
    if weights.kind != "refit":
        return {"caught up": False, "reason": "The evaluated weights are served as they are."}
    shown = {name: weights.facts[name] for name in ("reason", "steps", "weights_sha256")}
    return {"caught up": weights.facts["sane"], **shown, **weights.facts["increment"]}


def _table(rows: list[dict[str, Any]]) -> dg.MetadataValue | None:
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows]) if rows else None


def _curves(checkpoint: Artifact) -> dg.MetadataValue:
    picture = side_by_side(learning_curves(checkpoint))
    encoded = base64.b64encode(picture.encode()).decode()
    return dg.MetadataValue.md(f"![Loss and validation curves](data:image/svg+xml;base64,{encoded})")
