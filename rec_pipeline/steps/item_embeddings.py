"""The `item_embeddings` step: the vector of every item that the model can recommend."""

from typing import Any

from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import EMBEDDINGS, ITEM_TABLE, export_table

_CODE_VERSION = 1


def embed_items(store: Store, checkpoint: Artifact) -> Artifact:
    def make(draft: Draft) -> dict[str, Any]:
        items, width = write_embeddings(draft, checkpoint)
        return {"items": items, "width": width}

    inputs = {"checkpoint": checkpoint.version}
    return store.produce(Recipe(kind="item_embeddings", code_version=_CODE_VERSION, inputs=inputs), make)


def write_embeddings(draft: Draft, weights: Artifact) -> tuple[int, int]:
    """Gives their number and width."""
    cosine = weights.settings["model"]["similarity"]["kind"] == "cosine"
    with draft.writing(EMBEDDINGS) as path:
        return export_table(weights, ITEM_TABLE, path, unit=cosine)
