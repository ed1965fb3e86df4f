"""The `bundle` step: all that serving needs, in one artifact."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from safetensors.numpy import load, save

from rec_pipeline.config.project import Project
from rec_pipeline.data.catalogue import catalogue_digest, read_titles
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.steps.item_embeddings import embed_items
from rec_pipeline.steps.job import Launch
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import from_bytes, read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import DENSE, EMBEDDINGS
from rec_pipeline.tasks.retrieval.blueprint import Blueprint

QUERY_ENCODER = "query_encoder.onnx"

_CODE_VERSION = 1


def make_bundle(
    store: Store, project: Project, evaluation: Artifact, weights: Artifact, launch: Launch
) -> Artifact:
    """Of the evaluated checkpoint or, if `weights` is a sane catch-up of it, of that."""
    inputs = {kind: evaluation.manifest.recipe.inputs[kind] for kind in ("dataset", "checkpoint")}
    if (
        weights.kind == "refit"
        and weights.facts["sane"]
        and weights.manifest.recipe.inputs["parent"] == inputs["checkpoint"]
    ):
        inputs["refit"] = weights.version
    else:
        weights = store.open("checkpoint", inputs["checkpoint"])
    recipe = Recipe(
        kind="bundle",
        code_version=_CODE_VERSION,
        inputs=inputs | {"catalogue": catalogue_digest(project.data)},
        settings=Blueprint.of(weights.settings).settings
        | {"filter_seen": evaluation.settings["filter_seen"]},
    )

    def make(draft: Draft) -> dict[str, Any]:
        from rec_pipeline.serving.portable import export_query_encoder  # Brings torch with it.

        # The item encoder has done its work once the vectors exist.
        dense = load(weights.read(DENSE))
        draft.write(DENSE, save({name: dense[name] for name in dense if not name.startswith("items.")}))
        embeddings = embed_items(store, project, weights, launch)
        draft.write(EMBEDDINGS, vectors := embeddings.read(EMBEDDINGS))
        with files.scratch_folder(near=draft.uri) as folder:
            error = export_query_encoder(weights, folder / QUERY_ENCODER)
            for path in sorted(folder.iterdir()):
                draft.add(path.name, path)
        dataset, known = store.open("dataset", inputs["dataset"]), from_bytes(vectors, ["item_id"])["item_id"]
        items = _items(dataset, known, read_titles(project.data))
        write_parquet(draft, "items.parquet", items)
        return {
            "items": len(known),
            "titled_items": len(items) - items["title"].null_count,
            "last_day": dataset.facts["last_day"],
            "weights": weights.kind,
            "weights_sha256": weights.facts["weights_sha256"],
            "onnx_largest_error": error,
        }

    return store.produce(recipe, make)


def _items(dataset: Artifact, known: pa.ChunkedArray, titles: pa.Table) -> pa.Table:
    """The items that have events, most popular of late first, then the model's others; with their titles."""
    items = read_parquet(dataset, "items.parquet")
    items = items.filter(pc.greater(pc.add(items["popularity"], items["latest_popularity"]), 0))
    items = items.sort_by([("latest_popularity", "descending"), ("popularity", "descending")])
    others = known.filter(numbers_in(known, items["item_id"]) < 0)
    ids = pa.chunked_array([*items["item_id"].chunks, *others.chunks])
    return pa.table(
        {
            "item_id": ids,
            "title": titles["title"].take(pc.index_in(ids, titles["item_id"])),
            "recent_events": np.pad(items["latest_popularity"].to_numpy(), (0, len(others))),
        }
    )
