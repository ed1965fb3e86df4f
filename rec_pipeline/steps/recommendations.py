"""The `recommendations` step: a list for every user of the dataset."""

from typing import Any

from rec_pipeline.config.project import Project
from rec_pipeline.steps.distributed import produce_on_ranks
from rec_pipeline.steps.job import Answer, Launch
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store

_CODE_VERSION = 1


def recommend_all(store: Store, project: Project, bundle: Artifact, launch: Launch) -> Artifact:
    """Parquet files with `user_id`, `item_id`, `rank` and `score`, from each user's whole history."""
    recipe = Recipe(
        kind="recommendations",
        code_version=_CODE_VERSION,
        inputs={"bundle": bundle.version, "dataset": bundle.manifest.recipe.inputs["dataset"]},
        settings={"k": project.recommend.k},
    )

    def finish(draft: Draft, answers: list[Answer]) -> dict[str, Any]:
        return {count: sum(answer.facts[count] for answer in answers) for count in ("users", "rows")}

    return produce_on_ranks(store, project, recipe, launch, finish)
