"""What `run --json` and `evaluate --json` print about a model."""

from typing import Any

from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import current_lists, published


def evaluation_summary(evaluation: Artifact) -> dict[str, Any]:
    names = ("metrics", "baselines", "intervals", "slices", "request_time", "metrics_by_request_time")
    shown = {name: evaluation.facts.get(name) for name in names}
    return shown | {"test_users": evaluation.facts["users"], "unit": evaluation.facts["unit"]}


def run_summary(pipeline: Pipeline, assets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    store = pipeline.store
    artifacts: dict[str, Artifact] = {name: asset["artifact"] for name, asset in assets.items()}
    dataset, checkpoint, champion = artifacts["dataset"], artifacts["checkpoint"], current_champion(store)
    reused, bundle = assets["checkpoint"]["reused"], assets.get("bundle", {})
    promoted = bundle.get("promoted", False)
    reason = " ".join(filter(None, [assets["champion"]["reason"], bundle.get("obstacle")]))
    return {
        "dataset": {name: dataset.facts[name] for name in ("events", "users", "items")}
        | {"rejected": artifacts["events"].facts["rejected"], "version": dataset.version, "uri": dataset.uri}
        | {"description": pipeline.task_of(checkpoint).describe(dataset)},
        "item_features": artifacts["item_features"].facts | {"reused": assets["item_features"]["reused"]},
        "item_embeddings": artifacts["item_embeddings"].facts,
        "checkpoint": {
            "version": checkpoint.version,
            "uri": checkpoint.uri,
            "reused": reused,
            "parent": checkpoint.facts["lineage"]["parent"],
            "resumed_from_step": None if reused else checkpoint.facts["resumed_from_step"],
            **{name: checkpoint.facts[name] for name in ("steps", "tables", "weights_sha256")},
        },
        "train": checkpoint.facts["train"],
        **evaluation_summary(artifacts["evaluation"]),
        "metric": artifacts["champion"].settings["metric"],
        "score": artifacts["champion"].facts["scores"]["model"],
        "reranked": artifacts["reranking"].facts if "reranking" in artifacts else None,
        "report": assets["champion"]["report"],
        "checks": artifacts["champion"].facts["checks"],
        "promoted": promoted,
        "reason": reason,
        "bundle": store.location("bundle", champion.bundle) if champion else None,
        "recommendations": current_lists(store) if published(store) else None,
    }
