"""The `item_embeddings` step: the vector of every item or node that the model knows."""

from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe

_CODE_VERSION = 1


def embed_items(pipeline: Pipeline, weights: Artifact) -> Artifact:
    """Computes the item vectors of a checkpoint or a refit."""
    recipe = Recipe(
        kind="item_embeddings", code_version=_CODE_VERSION, inputs={weights.kind: weights.version}
    )
    return pipeline.task_of(weights).embed(pipeline, recipe, weights)
