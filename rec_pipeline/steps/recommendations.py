"""The `recommendations` step: what the champion gives in bulk, as Parquet files."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from rec_pipeline.config.project import Project
from rec_pipeline.serving.rules import RULES_FILE, Rules, as_in_current_lists
from rec_pipeline.steps.by_task import steps_of
from rec_pipeline.steps.distributed import produce_on_ranks
from rec_pipeline.steps.job import Answer, Job, Launch
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import publish, published
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store

_CODE_VERSION = 1


def recommend_all(
    store: Store, project: Project, bundle: Artifact, launch: Launch, rules: Rules | None = None
) -> Artifact:
    """By default under the project's rules."""
    return steps_of(bundle).recommend(store, project, bundle, launch, rules or Rules.read(project))


def lists_for_switch(store: Store, project: Project, launch: Launch, bundle: Artifact) -> Artifact:
    """For a change of champion by hand. What the project leaves unsaid is as in the current lists."""
    rules = Rules.in_force(store, project)
    return recommend_all(store, as_in_current_lists(store, project), bundle, launch, rules)


def refresh_lists(store: Store, project: Project, launch: Launch, rules: Rules | None = None) -> None:
    """Publishes the champion's lists, unless the current ones are those and follow today's rules.

    A change of rules, ranker or candidates must not wait for a better model.
    """
    if champion := current_champion(store):
        bundle, now, rules = (
            store.open("bundle", champion.bundle),
            published(store),
            rules or Rules.read(project),
        )
        wanted = {"bundle": bundle.version, "rules": rules.digest} | steps_of(bundle).outside_inputs(project)
        if any(now.get(name) != version for name, version in wanted.items()):
            publish(store, recommend_all(store, project, bundle, launch, rules))


def follow_ranker(models: Mapping[str, Project], name: str, launch: Launch) -> None:
    """Brings the lists that this model orders up to its champion."""
    for project in models.values():
        if project.recommend.rerank and project.recommend.rerank.model == name:
            refresh_lists(Store(project.store), project, launch)


def follow_ranker_by_hand(models: Mapping[str, Project], name: str, launch: Launch) -> None:
    """After `promote` or `rollback` of a ranker. The lists that it orders keep their inherited rules."""
    for project in models.values():
        store = Store(project.store)
        rerank = as_in_current_lists(store, project).recommend.rerank
        if rerank and rerank.model == name and (champion := current_champion(store)):
            publish(store, lists_for_switch(store, project, launch, store.open("bundle", champion.bundle)))


def produce_lists(
    store: Store,
    project: Project,
    bundle: Artifact,
    launch: Launch,
    rules: Rules,
    settings: dict[str, Any],
    inputs: Mapping[str, str | None],
    finish: Callable[[Draft], dict[str, Any]] = lambda _: {},
) -> Artifact:
    """On ranks, whose counts are summed. `finish` can add files and facts."""
    known = {
        "bundle": bundle.version,
        "dataset": bundle.manifest.recipe.inputs["dataset"],
        "rules": rules.digest,
    }
    known |= {name: version for name, version in inputs.items() if version}
    recipe = Recipe(kind="recommendations", code_version=_CODE_VERSION, inputs=known, settings=settings)
    content = rules.model_dump_json().encode()

    def launch_with_rules(job: Job) -> list[Answer]:
        files.create(files.join(job.work, RULES_FILE), content)  # The source files could change meanwhile.
        return launch(job)

    def complete(draft: Draft, answers: list[Answer]) -> dict[str, Any]:
        draft.write(RULES_FILE, content)
        total: Counter[str] = Counter()
        for answer in answers:
            total.update(answer.facts)
        return dict(total) | finish(draft)

    return produce_on_ranks(store, project, recipe, launch_with_rules, complete)


def rules_of(job: Job) -> Rules:
    """For a rank of this step."""
    return Rules.model_validate_json(files.read_bytes(files.join(job.work, RULES_FILE)))
