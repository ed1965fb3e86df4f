"""The `item_embeddings` step: the vector of every item or node that the model knows."""

from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe

_CODE_VERSION = 1


def embed_items(pipeline: Pipeline, weights: Artifact) -> Artifact:
    """Of a checkpoint or a catch-up."""
    recipe = Recipe(
        kind="item_embeddings", code_version=_CODE_VERSION, inputs={weights.kind: weights.version}
    )
    return pipeline.task_of(weights).embed(pipeline, recipe, weights)
