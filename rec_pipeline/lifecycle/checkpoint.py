"""The `checkpoint` step: the weights that validated best, with the ids of their rows."""

import logging
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from rec_pipeline.config.gpus import fbgemm_obstacle, find_gpus
from rec_pipeline.config.model import task_of
from rec_pipeline.config.placement import place, resolve_precision
from rec_pipeline.config.project import Project
from rec_pipeline.config.train import NOT_IN_VERSION
from rec_pipeline.errors import InputError
from rec_pipeline.launch.cluster.launching import check_launcher
from rec_pipeline.launch.job import Answer
from rec_pipeline.lifecycle.distributed import produce_on_ranks
from rec_pipeline.lifecycle.increment import build_increment, continued, increment_recipe
from rec_pipeline.lifecycle.item_features import features_read, warn_of_leaks
from rec_pipeline.lifecycle.task import Graphs, Pipeline
from rec_pipeline.lifecycle.warm_start import choose_parent
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import weights_sha256
from rec_pipeline.training.facts import CheckpointFacts, Lineage, WeightsFacts
from rec_pipeline.training.spec import ModelSpec

CODE_VERSION = 1

log = logging.getLogger(__name__)


def check_setup(pipeline: Pipeline) -> None:
    """Checks, before any work is done, that this machine has what the settings need."""
    project = pipeline.project
    compute, loggers = project.compute, project.tracking.loggers
    device, here = place(compute).device, compute.launcher.kind == "local"
    if here and compute.device == "auto" and (obstacle := find_gpus().obstacle):
        log.warning("The work runs on the CPU. %s.", obstacle)
    if compute.requires_sharding and device == "cuda":
        for table in pipeline.task.tables(project, None, compute.sharding.pinned):
            compute.sharding.types_for(table.name, table.width, device)
        if here and (obstacle := fbgemm_obstacle()):
            raise InputError(f"compute.tables is sharded, but {obstacle}. Run `rec-pipeline doctor`.")
    check_launcher(project)
    needs = {
        "torchrec": (compute.requires_sharding, "compute.tables=sharded"),
        "deepspeed": (compute.strategy == "deepspeed", "compute.strategy=deepspeed"),
        "wandb": ("wandb" in loggers, "tracking.loggers"),
        "mlflow": ("mlflow" in loggers, "tracking.loggers"),
    }
    for package, (needed, setting) in needs.items():
        if needed and not find_spec(package):
            fix = f"Install rec-pipeline[{package}]" if package in loggers else "Run `rec-pipeline doctor`"
            raise InputError(f"{setting} needs {package}, which is not installed. {fix}.")


def check_store(store: Store, project: Project) -> None:
    """Refuses a store whose champion is of another task, since the gate could not compare the two."""
    champion = current_champion(store)
    bundle = champion and store.find("bundle", champion.bundle)
    if bundle and (theirs := task_of(bundle.settings)) is not project.task:
        raise InputError(
            f"The champion of {store.uri} is a {theirs.name} model, and model.kind={project.model.kind} "
            "is not. Use another store, or give each its name under `models`."
        )


def check_run(pipeline: Pipeline) -> None:
    """All that can be refused before an event is read."""
    check_setup(pipeline)
    check_store(pipeline.store, pipeline.project)
    pipeline.task.check_inputs(pipeline.project)


def train(pipeline: Pipeline, dataset: Artifact, graphs: Graphs | None = None) -> Artifact:
    """Reuses the checkpoint if it exists. Otherwise trains it, resuming from its latest snapshot."""
    store, project = pipeline.store, pipeline.project
    check_setup(pipeline)
    check_store(store, project)
    if features := features_read(pipeline, graphs):
        warn_of_leaks(features, dataset)
    with store.undoing_on_bad_input():
        inputs, start = {"dataset": dataset.version}, "From scratch: warm start is off."
        inputs |= {"item_features": features.version} if features else {}
        spec = pipeline.task.model_spec(project, dataset, features)
        increment = None
        if project.starts_warm:
            choice = choose_parent(pipeline, dataset, weight_settings(pipeline, spec, dataset))
            start = choice.reason
            if parent := choice.parent:
                increment = increment_recipe(project, dataset, "train", parent)
                inputs |= {"parent": parent, "increment": increment.version}
                pipeline = pipeline.with_project(continued(project, project.train.warm.epochs))
        recipe = Recipe(
            kind="checkpoint",
            code_version=CODE_VERSION,
            inputs=inputs,
            settings=weight_settings(pipeline, spec, dataset),
        )

        def describe(trained: WeightsFacts) -> CheckpointFacts:
            lineage = Lineage.from_scratch(dataset)
            if parent := inputs.get("parent"):
                lineage.parent = parent
                lineage.full_training_day = Lineage.of(store.open("checkpoint", parent)).full_training_day
            return CheckpointFacts(**dict(trained), lineage=lineage, start=start)

        return fit(pipeline, recipe, increment, describe)


def weight_settings(pipeline: Pipeline, spec: ModelSpec, dataset: Artifact) -> dict[str, Any]:
    """The settings that shape trained weights, as resolved on this machine."""
    project = pipeline.project
    resolved = project.train.model_copy(update={"precision": resolve_precision(project)})
    return {
        **spec.settings,
        "train": resolved.model_dump(mode="json", exclude=NOT_IN_VERSION),
        **pipeline.task.protocol(project, dataset),
    }


def fit(
    pipeline: Pipeline,
    recipe: Recipe,
    increment: Recipe | None,
    describe: Callable[[WeightsFacts], WeightsFacts],
) -> Artifact:
    """Trains on the increment, or else the recipe's dataset. `describe` adds to the ranks' facts."""
    store = pipeline.store
    if existing := store.find(recipe.kind, recipe.version):
        return existing
    data = (
        build_increment(pipeline, increment) if increment else store.open("dataset", recipe.inputs["dataset"])
    )

    def finish(draft: Draft, answers: list[Answer]) -> WeightsFacts:
        features = store.find("item_features", recipe.inputs.get("item_features", "none"))
        pipeline.task.complete_weights(draft, data, features)
        trained = WeightsFacts(
            **answers[0].facts,
            weights_sha256=weights_sha256(draft),
            increment=data.facts if increment else None,
        )
        return describe(trained)

    return produce_on_ranks(pipeline, recipe, finish)
