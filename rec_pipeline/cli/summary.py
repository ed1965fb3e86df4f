"""What `run --json` and `evaluate --json` print about a model."""

from typing import Any

from rec_pipeline.data.events import EventsFacts
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.training.facts import CheckpointFacts


def evaluation_summary(evaluation: Artifact) -> dict[str, Any]:
    names = (
        "metrics",
        "baselines",
        "sources",
        "contributions",
        "blend",
        "intervals",
        "slices",
        "kinds",
        "shaped",
        "metrics_by_counts",
    )
    shown = {name: evaluation.facts.get(name) for name in (*names, "request_time", "metrics_by_request_time")}
    facts = EvaluationFacts.of(evaluation)
    return shown | {"test_users": facts.targets, "unit": facts.unit}


def run_summary(pipeline: Pipeline, assets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    store = pipeline.store
    artifacts: dict[str, Artifact] = {name: asset["artifact"] for name, asset in assets.items()}
    dataset, checkpoint, champion = artifacts["dataset"], artifacts["checkpoint"], current_champion(store)
    reused, bundle = assets["checkpoint"]["reused"], assets["bundle"]
    promoted = bundle["promoted"]
    reason = " ".join(filter(None, [assets["champion"]["reason"], bundle.get("obstacle")]))
    trained, verdict = CheckpointFacts.of(checkpoint), VerdictFacts.of(artifacts["champion"])
    return {
        "dataset": DatasetFacts.of(dataset).as_json("events", "users", "items", "windows")
        | {"periods": dataset.facts.get("periods")}
        | EventsFacts.of(artifacts["events"]).as_json("rejected")
        | {"version": dataset.version, "uri": dataset.uri}
        | {"description": pipeline.task_of(checkpoint).describe(dataset)},
        "item_features": artifacts["item_features"].facts | {"reused": assets["item_features"]["reused"]},
        "item_embeddings": artifacts["item_embeddings"].facts,
        "checkpoint": {
            "version": checkpoint.version,
            "uri": checkpoint.uri,
            "reused": reused,
            "parent": trained.lineage.parent,
            "resumed_from_step": None if reused else trained.resumed_from_step,
            **trained.as_json("steps", "tables", "weights_sha256"),
        },
        "train": trained.train.model_dump(),
        **evaluation_summary(artifacts["evaluation"]),
        "metric": artifacts["champion"].settings["metric"],
        "score": verdict.scores["model"],
        "reranked": artifacts["reranking"].facts if "reranking" in artifacts else None,
        "report": bundle["report"],
        **verdict.as_json("checks"),
        "promoted": promoted,
        "reason": reason,
        "bundle": store.location("bundle", champion.bundle) if champion else None,
        "recommendations": current_lists(store) if published(store) else None,
    }
