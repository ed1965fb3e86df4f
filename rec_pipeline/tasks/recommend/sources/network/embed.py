"""A rank of the `item_embeddings` step, for a model with features. It needs no other rank."""

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load

from rec_pipeline import progress
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet, to_bytes
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import DENSE, ITEM_TABLE, WEIGHTS, ids_name, row_blocks
from rec_pipeline.tasks.recommend.embeddings_step import part_file
from rec_pipeline.tasks.recommend.facts import ItemEmbeddingFacts
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.sources.network.inventory import Inventory
from rec_pipeline.tasks.recommend.sources.network.items import ItemEncoder
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec

_PART_ITEMS = 4096


def embed_items(job: Job, rank: Rank) -> Answer:
    [kind] = job.recipe.inputs
    weights, device = job.input(kind), torch.device(rank.device)
    spec, ids = NetworkSpec.of(weights.settings), read_parquet(weights, ids_name(ITEM_TABLE))
    features = Store(job.project.store).open("item_features", weights.inputs["item_features"])
    inventory = Inventory(spec, ids["item_id"], ids["trained"].to_numpy(), ItemFeatures(features))
    encoder = ItemEncoder.restored(spec, load(weights.read(DENSE)), device)
    mine = np.array_split(np.arange(len(inventory)), rank.placement.ranks)[rank.number]
    rows = _table_rows(weights, inventory.table_rows(mine)) if spec.has_table and len(mine) else None
    for start in range(0, len(mine), _PART_ITEMS):
        part = slice(start, start + _PART_ITEMS)
        own = None if rows is None else torch.from_numpy(rows[part]).to(device)
        vectors = inventory.vectors(encoder, mine[part], own, device).cpu().numpy()
        lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        table = pa.table({"item_id": inventory.ids.take(mine[part]), "vector": lists})
        files.create(part_file(job.draft, mine[start]), to_bytes(table))
        progress.report("Encoding items", start + len(table), len(mine))
    cold = len(inventory) - len(inventory.trained)
    facts = ItemEmbeddingFacts(
        items=len(mine), width=spec.model.width, cold_items=cold, uncatalogued_items=inventory.uncatalogued
    )
    return Answer(facts=facts.as_json())


def _table_rows(weights: Artifact, wanted: np.ndarray) -> np.ndarray:
    """`wanted` never falls. No more of the table is held than those rows and one block."""
    blocks = row_blocks(weights.names(f"{WEIGHTS}/{ITEM_TABLE}/"), weights.read)
    return np.concatenate(
        [block[wanted[(wanted >= first) & (wanted < first + len(block))] - first] for first, block in blocks]
    )
