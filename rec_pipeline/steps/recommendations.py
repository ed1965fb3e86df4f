"""The `recommendations` step: a list for every user of the dataset."""

from typing import Any

from rec_pipeline.config.project import Project
from rec_pipeline.serving.rules import RULES_FILE, Rules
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
    """Parquet files with `user_id`, `item_id`, `rank` and `score`, by default under the project's rules."""
    rules = rules or Rules.read(project)
    recipe = Recipe(
        kind="recommendations",
        code_version=_CODE_VERSION,
        inputs={
            "bundle": bundle.version,
            "dataset": bundle.manifest.recipe.inputs["dataset"],
            "rules": rules.digest,
        },
        settings={"k": project.recommend.k},
    )
    content = rules.model_dump_json().encode()

    def launch_with_rules(job: Job) -> list[Answer]:
        files.create(files.join(job.work, RULES_FILE), content)  # The source files could change meanwhile.
        return launch(job)

    def finish(draft: Draft, answers: list[Answer]) -> dict[str, Any]:
        draft.write(RULES_FILE, content)
        return {count: sum(answer.facts[count] for answer in answers) for count in ("users", "rows")}

    return produce_on_ranks(store, project, recipe, launch_with_rules, finish)


def apply_rules(store: Store, project: Project, launch: Launch) -> None:
    """Makes the champion's lists anew if the rules have changed. A block must not wait for a better model."""
    champion, rules = current_champion(store), Rules.read(project)
    if champion and published(store).get("rules", rules.digest) != rules.digest:
        publish(store, recommend_all(store, project, store.open("bundle", champion.bundle), launch, rules))


def lists_for_switch(store: Store, project: Project, launch: Launch, bundle: Artifact) -> Artifact:
    """For a change of champion by hand. What the project leaves unsaid is as in the current lists."""
    now = store.find("recommendations", published(store).get("version", "none"))
    if now and "k" not in project.recommend.model_fields_set:
        project = project.model_copy(update={"recommend": project.recommend.model_copy(update=now.settings)})
    return recommend_all(store, project, bundle, launch, Rules.in_force(store, project))
