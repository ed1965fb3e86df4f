"""Choosing the checkpoint that training starts from."""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

from rec_pipeline.config.model import task_of
from rec_pipeline.data.changes import count_withdrawn
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.lifecycle.facts import ParentFacts
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import MANIFEST, Artifact, Recipe
from rec_pipeline.storage.champion import PromotionLog
from rec_pipeline.storage.store import Store
from rec_pipeline.training.facts import Lineage

_CODE_VERSION = 1


def choose_parent(pipeline: Pipeline, dataset: Artifact, settings: Mapping[str, Any]) -> ParentFacts:
    """Chooses the parent. The choice is stored, so it is made once for a dataset and `settings`."""
    store = pipeline.store
    recipe = Recipe(
        kind="parent",
        code_version=_CODE_VERSION,
        inputs={"dataset": dataset.version},
        settings={**settings, "warm": pipeline.project.train.warm.model_dump(mode="json")},
    )
    recorded = store.find(recipe.kind, recipe.version)
    if recorded and _is_void(store, ParentFacts.of(recorded).parent, dataset):
        files.remove(files.join(recorded.uri, MANIFEST))
    return ParentFacts.of(store.produce(recipe, lambda _: _search(pipeline, dataset, settings)))


def _is_void(store: Store, parent: str | None, dataset: Artifact) -> bool:
    """Whether a stored choice is void: the parent is no longer eligible, and has no child here yet."""
    if not parent or any(one.version == parent for one in passed_checkpoints(store)):
        return False
    wanted = {"dataset": dataset.version, "parent": parent}.items()
    return not any(wanted <= one.inputs.items() for one in store.all("checkpoint"))


def passed_checkpoints(store: Store) -> Iterator[Artifact]:
    """The checkpoints that passed the gate or were promoted by hand, latest events first.

    Left out are those that were rolled back, or were replaced by hand or because they were misdated.
    """
    log = PromotionLog.read(store)
    last_verdicts = {one.inputs["checkpoint"]: one for one in store.all("champion")}
    passed = [
        (facts.last_day or date.min, verdict.manifest.created, version)
        for version, verdict in last_verdicts.items()
        if (facts := VerdictFacts.of(verdict)).passed
    ]
    for number, entry in enumerate(log.standing):
        day = entry.last_day or date.min
        if entry.action == "promote" or (number and log.standing[number - 1].is_later_than(entry.last_day)):
            passed = [one for one in passed if one[0] < day or one[1] > entry.time]
        passed.append((day, entry.time, entry.checkpoint))
    rolled_back = log.rolled_back("checkpoint")
    for version in dict.fromkeys(version for *_, version in sorted(passed, reverse=True)):
        if version not in rolled_back and (checkpoint := store.find("checkpoint", version)):
            yield checkpoint


def shape(pipeline: Pipeline, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a warm-started model must share with its parent."""
    spec = pipeline.tasks[task_of(settings).name].spec.of(settings)
    return spec.shape | {"tables": settings["train"]["table_optimizer"]["kind"]}


def _search(pipeline: Pipeline, dataset: Artifact, settings: Mapping[str, Any]) -> ParentFacts:
    def scratch(reason: str) -> ParentFacts:
        return ParentFacts(parent=None, reason=f"From scratch: {reason}.")

    child = Lineage.from_scratch(dataset)
    if not child.last_day or not child.trained_through:
        return scratch("the log has no times")
    for checkpoint in passed_checkpoints(pipeline.store):
        parent = Lineage.of(checkpoint)
        if not (parent.last_day and parent.trained_through and parent.full_training_day):
            continue
        # A parent that trained on days which are now held out would leak them to its child.
        earlier = parent.last_day < child.last_day and parent.trained_through <= child.trained_through
        if (
            not earlier
            or parent.split != child.split
            or shape(pipeline, checkpoint.settings) != shape(pipeline, settings)
        ):
            continue
        if parent.excluded_users != child.excluded_users:
            return scratch("data.exclude_users has changed, and earlier weights may have learned from them")
        every = pipeline.project.train.warm.full_retrain_days
        if every and (child.last_day - parent.full_training_day).days >= every:
            return scratch(f"the last full training was for {parent.full_training_day}")
        if problem := _stale_knowledge(pipeline, checkpoint, dataset):
            return scratch(problem)
        return ParentFacts(
            parent=checkpoint.version, reason=f"From {checkpoint.version}, of {parent.last_day}."
        )
    return scratch("no earlier model of this shape has passed the gate")


def _stale_knowledge(pipeline: Pipeline, parent: Artifact, dataset: Artifact) -> str | None:
    """Why the parent has learned something that a child on this dataset must not inherit, or `None`."""
    if not (theirs := pipeline.store.find("dataset", parent.inputs["dataset"])):
        return f"the dataset of {parent.version} is gone, so what it learned from cannot be checked"
    if count := count_withdrawn(
        *pipeline.task.hashed_events(theirs, dataset), pipeline.project.data.memory_limit
    ):
        return f"{count:,} event(s) behind {parent.version} have been corrected or withdrawn"
    for part in ("test", "validation"):
        if (trained := pipeline.task.trained_targets(theirs, dataset, part)) is not None and trained.any():
            return f"{parent.version} has been trained on {trained.sum():,} of the {part} targets"
    return None
