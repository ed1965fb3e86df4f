"""The `recommendations` step: a bundle's lists or scores in bulk, as Parquet files."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.lifecycle.distributed import produce_on_ranks
from rec_pipeline.lifecycle.facts import RecommendationFacts
from rec_pipeline.lifecycle.task import ListInputs, Pipeline
from rec_pipeline.serving.rules import RULES_FILE, Rules, as_in_current_lists
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import publish, published
from rec_pipeline.storage.draft import Draft

_CODE_VERSION = 2


def recommend_all(pipeline: Pipeline, bundle: Artifact, rules: Rules | None = None) -> Artifact:
    """Makes the bundle's lists. `rules` defaults to the project's."""
    task, rules = pipeline.task_of(bundle), rules or Rules.read(pipeline.project)
    return task.recommend(pipeline, bundle, rules, task.list_inputs(pipeline, bundle, None))


def as_published(pipeline: Pipeline) -> Pipeline:
    """The pipeline with its unset `recommend` settings taken from the current lists."""
    return pipeline.with_project(as_in_current_lists(pipeline.store, pipeline.project))


def lists_for_switch(pipeline: Pipeline, bundle: Artifact) -> Artifact:
    """Makes the lists for `promote` or `rollback`, under the rules in force."""
    return recommend_all(as_published(pipeline), bundle, Rules.in_force(pipeline.store, pipeline.project))


def refresh_lists(pipeline: Pipeline, rules: Rules | None = None, tonight: Artifact | None = None) -> None:
    """Publishes the champion's lists, unless they are published already and are up to date.

    New rules, candidates or events must not wait for a better model. `tonight` is this run's dataset.
    """
    store, project = pipeline.store, pipeline.project
    if champion := current_champion(store):
        bundle, rules = store.open("bundle", champion.bundle), rules or Rules.read(project)
        task, now = pipeline.task_of(bundle), published(store)
        inputs = task.list_inputs(pipeline, bundle, tonight)
        wanted = {"bundle": bundle.version, "rules": rules.digest, **inputs}
        if any(now.get(name) != version for name, version in wanted.items()):
            publish(store, task.recommend(pipeline, bundle, rules, inputs))


def follow_ranker(pipelines: Iterable[Pipeline], ranker: str) -> None:
    """After `promote` or `rollback` of `ranker`, remakes the lists that it orders, under their rules."""
    for pipeline in pipelines:
        store, rerank = pipeline.store, as_published(pipeline).project.recommend.rerank
        if rerank and rerank.model == ranker and (champion := current_champion(store)):
            publish(store, lists_for_switch(pipeline, store.open("bundle", champion.bundle)))


def produce_lists(
    pipeline: Pipeline,
    bundle: Artifact,
    rules: Rules,
    settings: dict[str, Any],
    inputs: ListInputs,
    finish: Callable[[Draft], dict[str, Any]] = lambda _: {},
) -> Artifact:
    """Makes the lists on ranks, and sums the ranks' counts. `finish` can add files and facts."""
    known = {"bundle": bundle.version, "dataset": bundle.inputs["dataset"], "rules": rules.digest}
    known |= {name: version for name, version in inputs.items() if version}
    recipe = Recipe(kind="recommendations", code_version=_CODE_VERSION, inputs=known, settings=settings)
    content = rules.model_dump_json().encode()

    def launch_with_rules(job: Job) -> list[Answer]:
        files.create(files.join(job.work, RULES_FILE), content)  # The source files could change meanwhile.
        return pipeline.launch(job)

    def complete(draft: Draft, answers: list[Answer]) -> RecommendationFacts:
        draft.write(RULES_FILE, content)
        total: Counter[str] = Counter()
        for answer in answers:
            total.update(answer.facts)
        return RecommendationFacts(**total, **finish(draft))

    return produce_on_ranks(replace(pipeline, launch=launch_with_rules), recipe, complete)
