"""The `recommendations` step: what the champion gives in bulk, as Parquet files."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rec_pipeline.config.project import Project
from rec_pipeline.serving.rules import as_in_current_lists
from rec_pipeline.steps.by_task import steps_of
from rec_pipeline.steps.job import Answer, Launch
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import publish, published
from rec_pipeline.storage.store import Store

_CODE_VERSION = 1


def recommend_all(store: Store, project: Project, bundle: Artifact, launch: Launch) -> Artifact:
    return steps_of(bundle).recommend(store, project, bundle, launch, by_hand=False)


def lists_for_switch(store: Store, project: Project, launch: Launch, bundle: Artifact) -> Artifact:
    """For a change of champion by hand. What the project leaves unsaid is as in the current lists."""
    return steps_of(bundle).recommend(store, project, bundle, launch, by_hand=True)


def apply_rules(store: Store, project: Project, launch: Launch) -> None:
    """Makes the champion's lists anew if their rules, their ranker or their candidates have changed.

    None of those must wait for a better model.
    """
    if (champion := current_champion(store)) and (now := published(store)):
        bundle = store.open("bundle", champion.bundle)
        if any(now.get(name) != wanted for name, wanted in steps_of(bundle).outside_inputs(project).items()):
            publish(store, recommend_all(store, project, bundle, launch))


def follow_ranker(models: Mapping[str, Project], name: str, launch: Launch) -> None:
    """Brings the lists that this model orders up to its champion."""
    for project in models.values():
        if project.recommend.rerank and project.recommend.rerank.model == name:
            apply_rules(Store(project.store), project, launch)


def follow_ranker_by_hand(models: Mapping[str, Project], name: str, launch: Launch) -> None:
    """After `promote` or `rollback` of a ranker. The lists that it orders keep their inherited rules."""
    for project in models.values():
        store = Store(project.store)
        rerank = as_in_current_lists(store, project).recommend.rerank
        if rerank and rerank.model == name and (champion := current_champion(store)):
            publish(store, lists_for_switch(store, project, launch, store.open("bundle", champion.bundle)))


def lists_recipe(bundle: Artifact, inputs: Mapping[str, str | None], settings: dict[str, Any]) -> Recipe:
    known = {"bundle": bundle.version, "dataset": bundle.manifest.recipe.inputs["dataset"]}
    known |= {name: version for name, version in inputs.items() if version}
    return Recipe(kind="recommendations", code_version=_CODE_VERSION, inputs=known, settings=settings)


def sum_of(answers: list[Answer]) -> dict[str, Any]:
    """Of the ranks' counts."""
    total: Counter[str] = Counter()
    for answer in answers:
        total.update(answer.facts)
    return dict(total)
