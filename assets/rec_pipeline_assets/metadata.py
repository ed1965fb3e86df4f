"""What the Dagster UI shows of checkpoints, evaluations, verdicts and outcomes."""

import base64
from dataclasses import asdict
from pathlib import Path
from typing import Any

import dagster as dg

from rec_pipeline.evaluation.facts import EvaluationFacts, ScoreFacts
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.evaluation.outcomes.facts import OutcomesFacts
from rec_pipeline.lifecycle.evaluation import FIGURES
from rec_pipeline.reporting.charts import side_by_side
from rec_pipeline.reporting.page import learning_curves
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.files import is_local
from rec_pipeline.tasks.recommend.facts import BlendFacts, RerankingFacts
from rec_pipeline.training.facts import CheckpointFacts, RefitFacts

_BUCKETS_IN_BROWSER = "https://storage.cloud.google.com/"
_DATES_SHOWN = 30


def checkpoint_metadata(checkpoint: Artifact) -> dict[str, Any]:
    facts, train = CheckpointFacts.of(checkpoint), checkpoint.settings["train"]
    metric = train["early_stopping"]["metric"]
    plan = [asdict(shard) | {"ranks": ", ".join(map(str, shard.ranks))} for shard in facts.plan]
    return {
        "loss curve": _curves(checkpoint),
        f"validation {metric}": facts.best.metrics[metric],
        "start": facts.start,
        **(facts.increment or {}),
        "best step": facts.best.step,
        **facts.as_json("steps", "resumed_from_step", "tables", "weights_sha256"),
        **facts.train.model_dump(),
        **asdict(facts.placement),
        "precision": train["precision"],
        "sharding plan": _table(plan),
    }


def blend_metadata(blend: Artifact) -> dict[str, Any]:
    facts = BlendFacts.of(blend)
    return facts.as_json("reason", "sources", "lists") | {
        "validation": _table(
            [{"source": name, "ndcg@10": f"{own:.4f}"} for name, own in facts.validation.items()]
        ),
        "features": _table([{"feature": name, "gain": f"{own:.1%}"} for name, own in facts.gains.items()]),
    }


def _metrics(facts: ScoreFacts, unit: str) -> dict[str, Any]:
    rows = [
        {"metric": name, "model": f"{facts.metrics[name]:.4f}", "95% interval": f"{low:.4f} to {high:.4f}"}
        | {baseline: f"{theirs[name]:.4f}" for baseline, theirs in facts.baselines.items()}
        for name, (low, high) in facts.intervals["model"].items()
    ]
    return {"comparison": _table(rows), f"test {unit}": facts.targets, **facts.metrics}


def reranking_metadata(reranking: Artifact) -> dict[str, Any]:
    facts = RerankingFacts.of(reranking)
    return _metrics(facts, "users") | {
        "candidates": facts.candidates,
        "targets retrieved": facts.retrieved_share,
    }


def evaluation_metadata(evaluation: Artifact) -> dict[str, Any]:
    facts = EvaluationFacts.of(evaluation)
    return {
        **_metrics(facts, facts.unit),
        "each source alone": _table([{"source": name} | own for name, own in facts.sources.items()]),
        "request time": facts.request_time,
        **{
            f"ndcg@10 at the {time} time": own["ndcg@10"]
            for time, own in (facts.metrics_by_request_time or {}).items()
        },
        "figures": dg.MetadataValue.path(evaluation.file(FIGURES)),
    }


def verdict_metadata(verdict: Artifact, report: str) -> dict[str, Any]:
    facts = VerdictFacts.of(verdict)
    in_browser = Path(report).as_uri() if is_local(report) else report.replace("gs://", _BUCKETS_IN_BROWSER)
    return {
        "passed": facts.passed,
        "reason": facts.reason,
        "checks": _table(list(map(asdict, facts.checks))),
        "report": dg.MetadataValue.path(report),
        "open the report": dg.MetadataValue.url(in_browser),
    }


def outcomes_metadata(outcomes: Artifact) -> dict[str, Any]:
    scored = OutcomesFacts.of(outcomes).lists
    rows = [
        one.as_json("as_of", "days", "users", "ndcg", "precision", "fall")
        | {"personalized": one.personalized.ndcg, "promised": one.promised and one.promised["ndcg@10"]}
        for one in scored[: -_DATES_SHOWN - 1 : -1]
    ]
    latest = scored[-1].as_json("ndcg", "precision", "lift") if scored else {}
    return {"dates scored": len(scored), "over the dates": _table(rows), **latest}


def refit_metadata(weights: Artifact) -> dict[str, Any]:
    if weights.kind != "refit":
        return {"caught up": False, "reason": "The evaluated weights are served as they are."}
    facts = RefitFacts.of(weights)
    shown = facts.as_json("reason", "steps", "weights_sha256")
    return {"caught up": facts.sane, **shown, **(facts.increment or {})}


def _table(rows: list[dict[str, Any]]) -> dg.MetadataValue | None:
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows]) if rows else None


def _curves(checkpoint: Artifact) -> dg.MetadataValue:
    picture = side_by_side(learning_curves(checkpoint))
    encoded = base64.b64encode(picture.encode()).decode()
    return dg.MetadataValue.md(f"![Loss and validation curves](data:image/svg+xml;base64,{encoded})")
