"""The `champion` step: the gate's verdict on an evaluated model."""

from datetime import date
from functools import partial

from rec_pipeline.data.sequences import end_of
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.evaluation.gate import Unseen, VerdictFacts, check_against_champion, check_count, since_mask
from rec_pipeline.lifecycle.dates import redating
from rec_pipeline.lifecycle.evaluation import evaluate, judged_as
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.champion import Promotion, PromotionLog, policy_of
from rec_pipeline.storage.draft import Draft
from rec_pipeline.training.facts import Lineage

_CODE_VERSION = 2


def decide(pipeline: Pipeline, evaluation: Artifact) -> Artifact:
    """Runs the gate and stores its verdict. Promotion comes later, once the model's bundle exists."""
    store = pipeline.store
    inputs = {"evaluation": evaluation.version} | evaluation.inputs
    checkpoint = store.open("checkpoint", inputs["checkpoint"])
    lineage, gate = Lineage.of(checkpoint), pipeline.project.gate
    incumbent = _incumbent(pipeline, policy_of(inputs), lineage.last_day)
    recipe = Recipe(
        kind="champion",
        code_version=_CODE_VERSION,
        inputs=inputs
        | ({"incumbent": incumbent.checkpoint, "incumbent_policy": incumbent.policy} if incumbent else {}),
        settings=gate.model_dump(mode="json"),
    )

    def make(draft: Draft) -> VerdictFacts:
        task, count = pipeline.task_of(checkpoint), EvaluationFacts.of(evaluation).targets
        checks = [*check_count(count, task.traits.unit, gate), *task.checks(evaluation, gate)]
        theirs = comparison = None
        if incumbent and count >= gate.min_users:
            dataset, weights = (
                store.open("dataset", inputs["dataset"]),
                store.open("checkpoint", incumbent.checkpoint),
            )
            alike = pipeline.with_project(judged_as(pipeline.project, evaluation))
            theirs = evaluate(alike, embed_items(pipeline, weights), dataset, incumbent)
            comparison = task.compare(evaluation, theirs, _unseen_by(pipeline, weights, dataset), gate)
            checks.insert(0, check_against_champion(comparison, gate, task.traits.unit))
        failed = [check for check in checks if check.blocking and not check.passed]
        return VerdictFacts(
            passed=not failed,
            reason=" ".join(check.message for check in failed or checks[:1]),
            checks=checks,
            last_day=lineage.last_day,
            scores=task.scores(evaluation, gate.metric),
            comparison=comparison,
            incumbent_evaluation=theirs and theirs.version,
        )

    return store.produce(recipe, make)


def _unseen_by(pipeline: Pipeline, model: Artifact, dataset: Artifact) -> Unseen:
    lineage, own = Lineage.of(model), pipeline.store.find("dataset", model.inputs["dataset"])
    if own and (trained := pipeline.task_of(model).trained_targets(own, dataset, "test")) is not None:
        return lambda _: ~trained
    return partial(since_mask, since=end_of(lineage.trained_through) if lineage.trained_through else None)


def _incumbent(pipeline: Pipeline, candidate: str, last_day: date | None) -> Promotion | None:
    """The champion to compare with. For an older date or a promoted policy, the champion of that time."""
    store, log, redate = pipeline.store, PromotionLog.read(pipeline.store), redating(pipeline)
    if candidate in (promoted := [entry.policy for entry in log.entries]):
        log = PromotionLog(log.entries[: promoted.index(candidate)])

    def is_stored(entry: Promotion) -> bool:
        return bool(
            store.find("checkpoint", entry.checkpoint)
            and (not entry.blend or store.find("blend", entry.blend))
        )

    earlier = (entry for entry in reversed(log.standing) if not entry.is_later_than(last_day, redate))
    return next(filter(is_stored, earlier), None)
