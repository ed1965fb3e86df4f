"""The `bundle` step: all that serving needs, in one artifact."""

from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.training.facts import RefitFacts

_CODE_VERSION = 2


def make_bundle(pipeline: Pipeline, evaluation: Artifact, weights: Artifact) -> Artifact:
    """Bundles `weights` if they are a sane refit of the evaluated checkpoint, and else that checkpoint."""
    store = pipeline.store
    inputs = {kind: evaluation.inputs[kind] for kind in ("dataset", "checkpoint")}
    if (
        weights.kind == "refit"
        and RefitFacts.of(weights).sane
        and weights.inputs["parent"] == inputs["checkpoint"]
    ):
        inputs["refit"] = weights.version
    else:
        weights = store.open("checkpoint", inputs["checkpoint"])
    task = pipeline.task_of(weights)
    settings = task.spec.of(weights.settings).settings
    recipe = Recipe(kind="bundle", code_version=_CODE_VERSION, inputs=inputs, settings=settings)
    recipe = task.bundle_recipe(recipe, pipeline.project, evaluation)
    return store.produce(recipe, lambda draft: task.write_bundle(pipeline, draft, recipe, weights))
