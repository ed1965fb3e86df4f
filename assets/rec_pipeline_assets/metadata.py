"""What the Dagster UI shows of checkpoints, evaluations, verdicts and outcomes."""

import os
from dataclasses import asdict
from typing import Any

import dagster as dg

from rec_pipeline.evaluation.facts import EvaluationFacts, ScoreFacts
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.evaluation.outcomes.facts import OutcomesFacts
from rec_pipeline.lifecycle.evaluation import FIGURES
from rec_pipeline.lifecycle.report import PAGE, ROUTE
from rec_pipeline.reporting.markdown import as_markdown, picture
from rec_pipeline.reporting.page import learning_curves
from rec_pipeline.reporting.standing import describe_champion
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.facts import BlendFacts, RerankingFacts
from rec_pipeline.training.facts import CheckpointFacts, RefitFacts
from rec_pipeline_assets.step import COMMAND_TAG, UI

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


def served_metadata(store: Store) -> dict[str, Any]:
    return {"served": dg.MetadataValue.text(describe_champion(current_champion(store)))}


def verdict_metadata(verdict: Artifact) -> dict[str, Any]:
    facts = VerdictFacts.of(verdict)
    return {
        "candidate": f"Checkpoint {verdict.inputs['checkpoint']}",
        "passed": facts.passed,
        "reason": facts.reason,
        "checks": _table(list(map(asdict, facts.checks))),
    }


def report_metadata(report: Artifact, run: dg.DagsterRun, promoted: bool) -> dict[str, Any]:
    """Only `rec-pipeline ui` serves the store's reports. For any other web server, the page goes along."""
    text = dg.MetadataValue.md(as_markdown(report.read(PAGE).decode()))
    ways: dict[str, Any] = {"open the report": text}
    if COMMAND_TAG in run.tags or UI in os.environ:
        ways = {"open the report": dg.MetadataValue.url(f"{ROUTE}/{report.version}"), "report as text": text}
    return {
        "promoted": dg.MetadataValue.bool(promoted),
        **ways,
        "report": dg.MetadataValue.path(report.file(PAGE)),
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
    return dg.MetadataValue.md(picture("Loss and validation curves", learning_curves(checkpoint)))
