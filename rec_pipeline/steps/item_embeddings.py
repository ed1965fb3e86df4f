"""The `item_embeddings` step: the vector of every item that the model can recommend."""

from typing import Any

from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import EMBEDDINGS, ITEM_TABLE, export_table

_CODE_VERSION = 1


def embed_items(store: Store, checkpoint: Artifact) -> Artifact:
    def make(draft: Draft) -> dict[str, Any]:
        cosine = checkpoint.settings["model"]["similarity"]["kind"] == "cosine"
        with draft.writing(EMBEDDINGS) as path:
            items, width = export_table(checkpoint, ITEM_TABLE, path, unit=cosine)
        return {"items": items, "width": width}

    inputs = {"checkpoint": checkpoint.version}
    return store.produce(Recipe(kind="item_embeddings", code_version=_CODE_VERSION, inputs=inputs), make)
