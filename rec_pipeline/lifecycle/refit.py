"""The `refit` step: a model that passed the gate catches up on the days that were held out from it."""

from rec_pipeline.config.train import TrainSettings
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.lifecycle.checkpoint import CODE_VERSION, fit, weight_settings
from rec_pipeline.lifecycle.evaluation import judged_as
from rec_pipeline.lifecycle.increment import continued, increment_recipe
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.training.facts import Lineage, RefitFacts, WeightsFacts

_LARGEST_FALL = 0.1
"""A refit has trained on the test targets, so it counts as broken if its test score falls by this share."""


def catch_up(pipeline: Pipeline, evaluation: Artifact) -> Artifact:
    """Returns a `refit`, whose facts say whether it is `sane`, or the checkpoint if no refit applies."""
    project = pipeline.project
    dataset, checkpoint = (
        pipeline.store.open(kind, evaluation.inputs[kind]) for kind in ("dataset", "checkpoint")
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
    spec, task = pipeline.task_of(checkpoint).spec.of(own), pipeline.task_of(checkpoint).traits
    project = judged_as(project, evaluation).model_copy(
        update={"model": spec.model, "train": TrainSettings.model_validate(train)}
    )
    project = continued(project, project.train.refit_epochs)
    only_at_the_end = {"validate_every_epochs": project.train.epochs, "validate_every_steps": None}
    project = project.model_copy(update={"train": project.train.model_copy(update=only_at_the_end)})

    increment = increment_recipe(project, dataset, "histories", checkpoint.version)
    inputs = {"dataset": dataset.version, "parent": checkpoint.version, "increment": increment.version}
    if features := checkpoint.inputs.get("item_features"):
        inputs["item_features"] = features
    recipe = Recipe(
        kind="refit",
        code_version=CODE_VERSION,
        inputs=inputs,
        settings=weight_settings(pipeline.with_project(project), spec, dataset),
    )

    def check(trained: WeightsFacts) -> RefitFacts:
        tested = EvaluationFacts.of(evaluation)
        before, after = (
            tested.sources.get("model", tested.metrics)[task.metric],
            trained.best.metrics[task.metric],
        )
        sane = after >= before - _LARGEST_FALL * abs(before)
        scores = f"On the test {task.unit}, which it has now trained on, {task.metric.upper()} went "
        scores += f"from {before:.4f} to {after:.4f}."
        reason = scores + ("" if sane else " So the evaluated weights are served instead.")
        return RefitFacts(**dict(trained), sane=sane, reason=reason)

    return fit(pipeline.with_project(project), recipe, increment, check)
