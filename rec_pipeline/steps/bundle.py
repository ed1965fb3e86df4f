"""The `bundle` step: all that serving needs, in one artifact."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.project import Project
from rec_pipeline.data.catalogue import catalogue_digest, read_titles
from rec_pipeline.steps.item_embeddings import write_embeddings
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import DENSE, ITEM_TABLE, ids_name

QUERY_ENCODER = "query_encoder.onnx"

_CODE_VERSION = 1


def make_bundle(store: Store, project: Project, evaluation: Artifact, weights: Artifact) -> Artifact:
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
        settings={"model": weights.settings["model"], "filter_seen": evaluation.settings["filter_seen"]},
    )

    def make(draft: Draft) -> dict[str, Any]:
        from rec_pipeline.serving.portable import export_query_encoder  # Brings torch with it.

        draft.write(DENSE, weights.read(DENSE))
        known, _ = write_embeddings(draft, weights)
        with draft.writing(QUERY_ENCODER) as path:
            error = export_query_encoder(weights, path)
        dataset = store.open("dataset", inputs["dataset"])
        items = _items(dataset, weights, read_titles(project.data))
        write_parquet(draft, "items.parquet", items)
        return {
            "items": known,
            "titled_items": len(items) - items["title"].null_count,
            "last_day": dataset.facts["last_day"],
            "weights": weights.kind,
            "weights_sha256": weights.facts["weights_sha256"],
            "onnx_largest_error": error,
        }

    return store.produce(recipe, make)


def _items(dataset: Artifact, weights: Artifact, titles: pa.Table) -> pa.Table:
    """The items that have events, most popular of late first, with their titles."""
    items = read_parquet(dataset, "items.parquet")
    has_events = pc.greater(pc.add(items["popularity"], items["latest_popularity"]), 0)
    items = items.filter(pc.or_(has_events, read_parquet(weights, ids_name(ITEM_TABLE))["trained"]))
    items = items.sort_by([("latest_popularity", "descending"), ("popularity", "descending")])
    title = titles["title"].take(pc.index_in(items["item_id"], titles["item_id"]))
    return pa.table(
        {"item_id": items["item_id"], "title": title, "recent_events": items["latest_popularity"]}
    )
