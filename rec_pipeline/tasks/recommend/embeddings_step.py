"""Retrieval's `item_embeddings`: the vector of every item that the model can recommend."""

from itertools import chain

import pyarrow.parquet as pq

from rec_pipeline.config.losses import Cosine
from rec_pipeline.launch.job import Answer
from rec_pipeline.lifecycle.distributed import produce_on_ranks
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import from_bytes
from rec_pipeline.tables.stored import EMBEDDINGS, ITEM_TABLE, export_table
from rec_pipeline.tasks.recommend.facts import ItemEmbeddingFacts
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec

_PARTS = "parts"


def item_vectors(pipeline: Pipeline, recipe: Recipe, weights: Artifact) -> Artifact:
    """Only a model with features needs ranks; they divide the items."""
    model = NetworkSpec.of(weights.settings).model

    def export(draft: Draft) -> ItemEmbeddingFacts:
        with draft.writing(EMBEDDINGS) as path:
            items, width = export_table(weights, ITEM_TABLE, path, unit=isinstance(model.similarity, Cosine))
        return ItemEmbeddingFacts(items=items, width=width)

    def merge(draft: Draft, answers: list[Answer]) -> ItemEmbeddingFacts:
        folder = files.join(draft.uri, _PARTS)
        parts = (
            from_bytes(files.read_bytes(files.join(folder, name)))
            for name in sorted(files.list_names(folder))
        )
        first = next(parts)
        with (
            draft.writing(EMBEDDINGS) as path,
            pq.ParquetWriter(path, first.schema, use_dictionary=False, compression="none") as writer,
        ):
            for part in chain([first], parts):
                writer.write_table(part)
        files.remove(folder)
        shares = [ItemEmbeddingFacts(**answer.facts) for answer in answers]
        return shares[0].model_copy(update={"items": sum(share.items for share in shares)})

    if model.reads_features:
        return produce_on_ranks(pipeline, recipe, merge)
    return pipeline.store.produce(recipe, export)


def part_file(draft: str, first_item: int) -> str:
    return files.join(draft, _PARTS, f"{first_item:012d}.parquet")
