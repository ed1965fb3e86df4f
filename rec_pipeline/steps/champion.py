"""The `champion` step: the gate's verdict on an evaluated model."""

from dataclasses import asdict
from functools import partial
from typing import Any

from rec_pipeline.config.project import Project
from rec_pipeline.data.changes import trained_targets
from rec_pipeline.data.sequences import end_of
from rec_pipeline.evaluation.gate import Unseen, check_against_champion, check_count, since_mask
from rec_pipeline.steps.by_task import steps_of
from rec_pipeline.steps.dates import redating
from rec_pipeline.steps.evaluation import evaluate, judged_as
from rec_pipeline.steps.item_embeddings import embed_items
from rec_pipeline.steps.job import Launch
from rec_pipeline.steps.lineage import Lineage
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.champion import Succession
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store

_CODE_VERSION = 1


def decide(store: Store, project: Project, evaluation: Artifact, launch: Launch) -> Artifact:
    """Its facts include `passed`, `reason` and all `checks`. A model is promoted once its bundle exists."""
    inputs = {"evaluation": evaluation.version} | evaluation.manifest.recipe.inputs
    checkpoint = store.open("checkpoint", inputs["checkpoint"])
    incumbent, lineage, gate = _incumbent(store, project, checkpoint), Lineage.of(checkpoint), project.gate
    recipe = Recipe(
        kind="champion",
        code_version=_CODE_VERSION,
        inputs=inputs | ({"incumbent": incumbent.version} if incumbent else {}),
        settings=gate.model_dump(mode="json"),
    )

    def make(draft: Draft) -> dict[str, Any]:
        steps, count = steps_of(checkpoint), evaluation.facts["users"]
        checks = [*check_count(count, steps.task.unit, gate), *steps.checks(evaluation, gate)]
        theirs = comparison = None
        if incumbent and count >= gate.min_users:
            dataset = store.open("dataset", inputs["dataset"])
            embeddings = embed_items(store, project, incumbent, launch)
            theirs = evaluate(store, judged_as(project, evaluation), embeddings, launch, dataset)
            comparison = steps.compare(evaluation, theirs, _unseen_by(store, incumbent, dataset), gate)
            checks.insert(0, check_against_champion(comparison, gate, steps.task.unit))
        failed = [check for check in checks if check.blocking and not check.passed]
        return {
            "passed": not failed,
            "reason": " ".join(check.message for check in failed or checks[:1]),
            "checks": list(map(asdict, checks)),
            "last_day": lineage.last_day,
            "scores": steps.scores(evaluation, gate.metric),
            "comparison": comparison,
            "incumbent_evaluation": theirs and theirs.version,
        }

    return store.produce(recipe, make)


def _unseen_by(store: Store, model: Artifact, dataset: Artifact) -> Unseen:
    """Under `leave_one_out` the days do not tell, since a late event can turn a trained one into a target."""
    lineage, own = Lineage.of(model), store.find("dataset", model.manifest.recipe.inputs["dataset"])
    if own and lineage.split == dataset.settings["split"]["kind"] == "leave_one_out":
        return lambda _: ~trained_targets(own, dataset, "test")
    return partial(since_mask, since=end_of(lineage.trained_through) if lineage.trained_through else None)


def _incumbent(store: Store, project: Project, candidate: Artifact) -> Artifact | None:
    """The champion; but for an older date, or a model that has been promoted, the champion of its time."""
    log, last_day = Succession.read(store), Lineage.of(candidate).last_day
    promoted = [entry.checkpoint for entry in log.entries]
    if candidate.version in promoted:
        log = Succession(log.entries[: promoted.index(candidate.version)])
    redate = redating(store, project)
    earlier = (entry for entry in reversed(log.standing) if not entry.is_later_than(last_day, redate))
    return next(filter(None, (store.find("checkpoint", entry.checkpoint) for entry in earlier)), None)
