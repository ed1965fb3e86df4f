"""What the settings need to know about each task: its metrics, its splits and its unused keys."""

import re
from dataclasses import dataclass, field
from typing import Any

_K = "[1-9][0-9]*"
_OF_HISTORIES = (
    *("data.min_user_events", "data.min_item_events", "data.drop_duplicates", "data.recent_days"),
    *("features", "train.window", "evaluation.request_time"),
    *("recommend.filter_seen", "recommend.allow_items", "recommend.block_items", "recommend.rerank"),
    *("recommend.horizon_days", "recommend.sources", "recommend.target_events"),
    *("recommend.lists", "recommend.reasons", "recommend.holdout", "recommend.filters"),
    *("recommend.diversity", "recommend.new_items"),
    *("gate.baseline_tolerance", "gate.must_beat", "gate.min_coverage", "gate.min_on_slices"),
)


@dataclass(frozen=True)
class TaskTraits:
    name: str
    """The task's key in the registry."""
    unit: str
    """What its test set counts: users, impressions or edges."""
    metric: str
    """The default metric for early stopping and the gate."""
    metrics: str
    """A pattern for the metrics that early stopping and the gate accept. Higher is better in all."""
    splits: tuple[str, ...]
    unused: tuple[str, ...]
    """Settings that only other tasks read."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """The task's defaults, where they differ from those of the settings classes."""

    def chooses_by(self, metric: str) -> bool:
        return bool(re.fullmatch(self.metrics, metric))


RETRIEVAL = TaskTraits(
    name="retrieval",
    unit="users",
    metric="ndcg@10",
    metrics=f"(recall|ndcg|mrr|precision)@{_K}",
    splits=("time", "leave_one_out"),
    unused=("impressions", "edges", "recommend.candidates", "recommend.node_types"),
)
RANKING = TaskTraits(
    name="ranking",
    unit="impressions",
    metric="rce",
    metrics="(auc|rce|nrce)(/.+)?",
    splits=("time", "given"),
    unused=(
        *_OF_HISTORIES,
        *("edges", "data.event_types", "data.min_rating", "evaluation.cutoffs"),
        *("recommend.k", "recommend.node_types", "serve.search"),
    ),
    defaults={
        "train": {"epochs": 20, "batch_size": 1024, "early_stopping": {"metric": "rce", "patience": 2}},
        "evaluation": {"resamples": 200},
        "gate": {"metric": "rce"},
    },
)
GRAPH = TaskTraits(
    name="graph",
    unit="edges",
    metric="mrr",
    metrics=f"mrr|hits@{_K}",
    splits=("time", "given"),
    unused=(*_OF_HISTORIES, "impressions", "recommend.candidates"),
    defaults={
        "train": {
            "batch_size": 512,
            "optimizer": {"rate": 0.01},
            "table_optimizer": {"rate": 0.1},
            "early_stopping": {"metric": "mrr"},
        },
        "evaluation": {"cutoffs": [1, 3, 10]},
        "gate": {"metric": "mrr"},
    },
)
