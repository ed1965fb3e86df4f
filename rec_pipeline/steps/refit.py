"""The `refit` step: a model that passed the gate catches up on the days that were held out from it."""

from typing import Any

from rec_pipeline.config.project import Project
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.steps.checkpoint import CODE_VERSION, fit, weight_settings
from rec_pipeline.steps.evaluation import judged_as
from rec_pipeline.steps.job import Launch
from rec_pipeline.steps.lineage import Lineage
from rec_pipeline.steps.warm_start import continued, increment_recipe
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.retrieval.blueprint import Blueprint

_LEAST_SHARE = 0.9
"""Having trained on the test targets, a model should beat its own test score. Below this share it broke."""


def catch_up(store: Store, project: Project, evaluation: Artifact, launch: Launch) -> Artifact:
    """A `refit` whose facts say if it is `sane`; or the evaluated checkpoint, with nothing to catch up on."""
    dataset, checkpoint = (
        store.open(kind, evaluation.manifest.recipe.inputs[kind]) for kind in ("dataset", "checkpoint")
    )
    if Lineage.of(checkpoint).split != "time" or not project.train.refit_epochs:
        return checkpoint
    # The settings that the weights were trained with, which a run's own config may have changed.
    own = checkpoint.settings
    train = project.train.model_dump() | own["train"] | {"precision": project.train.precision}
    if Lineage.of(checkpoint).parent:
        train["optimizer"] = train["optimizer"] | {"rate": project.train.optimizer.rate}
    if project.compute.strategy != "deepspeed" and train["optimizer"]["kind"] == "deepspeed_adam":
        train["optimizer"] = train["optimizer"] | {"kind": "adamw"}
    blueprint = Blueprint.of(own)
    project = judged_as(project, evaluation).model_copy(
        update={"model": blueprint.model, "train": TrainSettings.model_validate(train)}
    )
    project = continued(project, project.train.refit_epochs)
    only_at_the_end = {"validate_every_epochs": project.train.epochs, "validate_every_steps": None}
    project = project.model_copy(update={"train": project.train.model_copy(update=only_at_the_end)})

    increment = increment_recipe(project, dataset, "histories", checkpoint.version)
    inputs = {"dataset": dataset.version, "parent": checkpoint.version, "increment": increment.version}
    if blueprint.features:
        inputs["item_features"] = checkpoint.manifest.recipe.inputs["item_features"]
    recipe = Recipe(
        kind="refit", code_version=CODE_VERSION, inputs=inputs, settings=weight_settings(project, blueprint)
    )

    def check(facts: dict[str, Any]) -> dict[str, Any]:
        before, after = evaluation.facts["metrics"]["ndcg@10"], facts["best"]["metrics"]["ndcg@10"]
        sane = after >= _LEAST_SHARE * before
        scores = (
            f"On the test users, whom it has now trained on, NDCG@10 went from {before:.4f} to {after:.4f}."
        )
        return {
            "sane": sane,
            "reason": scores + ("" if sane else " So the evaluated weights are served instead."),
        }

    return fit(store, project, recipe, increment, launch, check)
