"""The `bundle` step: all that serving needs, in one artifact."""

from typing import Any

from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft

_CODE_VERSION = 1


def make_bundle(pipeline: Pipeline, evaluation: Artifact, weights: Artifact) -> Artifact:
    """Of the evaluated checkpoint or, if `weights` is a sane catch-up of it, of that."""
    store = pipeline.store
    inputs = {kind: evaluation.inputs[kind] for kind in ("dataset", "checkpoint")}
    if weights.kind == "refit" and weights.facts["sane"] and weights.inputs["parent"] == inputs["checkpoint"]:
        inputs["refit"] = weights.version
    else:
        weights = store.open("checkpoint", inputs["checkpoint"])
    task = pipeline.task_of(weights)
    settings = task.spec.of(weights.settings).settings
    recipe = Recipe(kind="bundle", code_version=_CODE_VERSION, inputs=inputs, settings=settings)
    recipe = task.bundle_recipe(recipe, pipeline.project, evaluation)

    def make(draft: Draft) -> dict[str, Any]:
        return task.write_bundle(pipeline, draft, recipe, weights) | {
            "last_day": store.open("dataset", inputs["dataset"]).facts["last_day"],
            "weights": weights.kind,
            "weights_sha256": weights.facts["weights_sha256"],
        }

    return store.produce(recipe, make)
