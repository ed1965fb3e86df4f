"""The `evaluation` step: a checkpoint's test metrics beside the baselines', with every target's result."""

import json
import logging
from datetime import date

import pyarrow as pa

from rec_pipeline.config.project import Project
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.data.shards import Shards
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.launch.job import Answer, group_result, work_folder
from rec_pipeline.lifecycle.distributed import produce_on_ranks
from rec_pipeline.lifecycle.task import Pipeline, Tested
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, Artifact, Recipe
from rec_pipeline.storage.champion import Promotion
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import from_bytes
from rec_pipeline.storage.store import Store
from rec_pipeline.training.facts import Lineage

log = logging.getLogger(__name__)

FIGURES = "figures.json"

_CODE_VERSION = 3


def evaluate(
    pipeline: Pipeline, embeddings: Artifact, other: Artifact | None = None, promoted: Promotion | None = None
) -> Artifact:
    """Evaluates on the test set of the model's own dataset, or of `other`, whose ids are then remapped.

    A model that has been `promoted` is tested as it is served, whatever the project's settings are now.
    """
    store, project = pipeline.store, pipeline.project
    checkpoint = store.open("checkpoint", embeddings.inputs["checkpoint"])
    dataset = other or store.open("dataset", checkpoint.inputs["dataset"])
    tested_on = DatasetFacts.of(dataset)
    if (Lineage.of(checkpoint).last_day or date.min) > (tested_on.last_day or date.max):
        log.warning("The checkpoint has seen later events than this test set, so its metrics may flatter it.")
    recipe = Recipe(
        kind="evaluation",
        code_version=_CODE_VERSION,
        inputs={
            "dataset": dataset.version,
            "checkpoint": checkpoint.version,
            "item_embeddings": embeddings.version,
        },
        settings=project.evaluation.model_dump(mode="json"),
    )
    tested, task = Tested(dataset, checkpoint, embeddings), pipeline.task_of(checkpoint)
    return run_evaluation(pipeline, task.evaluation_recipe(pipeline, recipe, tested, promoted))


def run_evaluation(pipeline: Pipeline, recipe: Recipe) -> Artifact:
    store = pipeline.store

    def finish(draft: Draft, answers: list[Answer]) -> EvaluationFacts:
        kinds = ("dataset", "checkpoint", "item_embeddings", "blend", "sources")
        opened = {kind: store.open(kind, recipe.inputs[kind]) for kind in kinds if kind in recipe.inputs}
        tested = Tested(embeddings=opened.pop("item_embeddings"), **opened)
        results = _gather_results(store, recipe, tested.dataset)
        facts = pipeline.task_of(tested.checkpoint).summarize(draft, results, tested, pipeline.project)
        windows = DatasetFacts.of(tested.dataset).as_json("windows")
        figures = {"format": FORMAT, **recipe.inputs, **recipe.settings} | windows
        figures |= facts.model_dump(mode="json", exclude={"peak_memory_bytes"})
        draft.write(FIGURES, json.dumps(figures, indent=1).encode())
        facts.peak_memory_bytes = [answer.facts["peak_memory_bytes"] for answer in answers]
        return facts

    return produce_on_ranks(pipeline, recipe, finish)


def _gather_results(store: Store, recipe: Recipe, dataset: Artifact) -> pa.Table:
    """The ranks' results, in the order of the test set."""
    work, groups = work_folder(store, recipe), range(len(Shards(dataset, "test").groups))
    return pa.concat_tables(from_bytes(files.read_bytes(group_result(work, n))) for n in groups)


def judged_as(project: Project, evaluation: Artifact) -> Project:
    """The project with that evaluation's protocol, so that new scores are comparable with it."""
    if "recommend.filter_seen" in project.task.unused:
        return project
    own = evaluation.settings
    return project.model_copy(
        update={
            "recommend": project.recommend.model_copy(update={"filter_seen": own["filter_seen"]}),
            "evaluation": project.evaluation.model_copy(update={"request_time": own["request_time"]}),
        }
    )
