"""The `champion` step: the gate's verdict on an evaluated model."""

from dataclasses import asdict

from rec_pipeline.evaluation.gate import judge
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.store import Store

_CODE_VERSION = 1


def decide(store: Store, evaluation: Artifact) -> Artifact:
    """Its facts are `passed` and `reason`. The model is promoted only once its bundle exists."""
    inputs = {"evaluation": evaluation.version} | evaluation.manifest.recipe.inputs
    recipe = Recipe(kind="champion", code_version=_CODE_VERSION, inputs=inputs)
    return store.produce(recipe, lambda draft: asdict(judge(evaluation.facts)))
