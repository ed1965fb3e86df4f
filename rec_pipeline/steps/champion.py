"""The `champion` step: the gate's verdict on an evaluated model."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from rec_pipeline.config.project import Project
from rec_pipeline.evaluation.gate import Comparison, check_against_champion, check_alone, compare
from rec_pipeline.evaluation.metrics import per_user
from rec_pipeline.evaluation.results import RANK_COLUMNS, RANKS, ranks_of
from rec_pipeline.steps.evaluation import evaluate, judged_as
from rec_pipeline.steps.item_embeddings import embed_items
from rec_pipeline.steps.job import Launch
from rec_pipeline.steps.lineage import Lineage
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.champion import Succession
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store

_CODE_VERSION = 1


def decide(store: Store, project: Project, evaluation: Artifact, launch: Launch) -> Artifact:
    """Its facts include `passed`, `reason` and all `checks`. A model is promoted once its bundle exists."""
    inputs = {"evaluation": evaluation.version} | evaluation.manifest.recipe.inputs
    checkpoint = store.open("checkpoint", inputs["checkpoint"])
    incumbent, lineage, gate = _incumbent(store, checkpoint), Lineage.of(checkpoint), project.gate
    recipe = Recipe(
        kind="champion",
        code_version=_CODE_VERSION,
        inputs=inputs | ({"incumbent": incumbent.version} if incumbent else {}),
        settings=gate.model_dump(mode="json"),
    )

    def make(draft: Draft) -> dict[str, Any]:
        ranks = read_parquet(evaluation, RANKS)
        checks = list(check_alone(evaluation.facts, ranks, gate))
        theirs = comparison = None
        if incumbent and len(ranks) >= gate.min_users:
            dataset = store.open("dataset", inputs["dataset"])
            embeddings = embed_items(store, project, incumbent, launch)
            theirs = evaluate(store, judged_as(project, evaluation), embeddings, launch, dataset)
            comparison = _compare(ranks, theirs, Lineage.of(incumbent).unseen_from(lineage), project)
            checks.insert(0, check_against_champion(comparison, gate))
        failed = [check for check in checks if check.blocking and not check.passed]
        return {
            "passed": not failed,
            "reason": " ".join(check.message for check in failed or checks[:1]),
            "checks": list(map(asdict, checks)),
            "last_day": lineage.last_day,
            "scores": {
                name: per_user(gate.metric, ranks_of(ranks, own)).mean() for name, own in RANK_COLUMNS.items()
            },
            "comparison": comparison,
            "incumbent_evaluation": theirs and theirs.version,
        }

    return store.produce(recipe, make)


def _incumbent(store: Store, candidate: Artifact) -> Artifact | None:
    """The champion; but for an older date, or a model that has been promoted, the champion of its time."""
    log, last_day = Succession.read(store), Lineage.of(candidate).last_day
    promoted = [entry.checkpoint for entry in log.entries]
    if candidate.version in promoted:
        log = Succession(log.entries[: promoted.index(candidate.version)])
    earlier = (entry for entry in reversed(log.standing) if not entry.is_later_than(last_day))
    return next(filter(None, (store.find("checkpoint", entry.checkpoint) for entry in earlier)), None)


def _compare(ranks: pa.Table, theirs: Artifact, since: int | None, project: Project) -> Comparison | None:
    """Evaluations on one dataset list the same users in the same order."""
    times = ranks["target_time"].cast(pa.int64()).to_numpy()
    unseen = np.ones(len(times), dtype=bool) if since is None else times >= since
    return compare(ranks_of(ranks)[unseen], ranks_of(read_parquet(theirs, RANKS))[unseen], project.gate)
