"""The `bundle` step: all that serving needs, in one artifact, and its promotion."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.project import Project
from rec_pipeline.data.catalogue import catalogue_digest, read_titles
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.champion import Promotion, promote
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import DENSE, EMBEDDINGS

_CODE_VERSION = 1


def release(store: Store, project: Project, verdict: Artifact) -> Artifact:
    """Bundles the weights that passed the gate, and promotes them unless the champion saw later events."""
    sources = {
        kind: verdict.manifest.recipe.inputs[kind] for kind in ("dataset", "checkpoint", "item_embeddings")
    }
    dataset, checkpoint, embeddings = (store.open(kind, version) for kind, version in sources.items())
    filter_seen = store.open("evaluation", verdict.manifest.recipe.inputs["evaluation"]).settings[
        "filter_seen"
    ]
    recipe = Recipe(
        kind="bundle",
        code_version=_CODE_VERSION,
        inputs=sources | {"catalogue": catalogue_digest(project.data)},
        settings={"model": checkpoint.settings["model"], "filter_seen": filter_seen},
    )

    def make(draft: Draft) -> dict[str, Any]:
        draft.write(DENSE, checkpoint.read(DENSE))
        draft.write(EMBEDDINGS, embeddings.read(EMBEDDINGS))
        items = _items(dataset, read_titles(project.data))
        write_parquet(draft, "items.parquet", items)
        return {
            "items": embeddings.facts["items"],
            "titled_items": len(items) - items["title"].null_count,
            "weights_sha256": checkpoint.facts["weights_sha256"],
        }

    bundle = store.produce(recipe, make)
    promote(
        store, Promotion(bundle=bundle.version, verdict=verdict.version, last_day=dataset.facts["last_day"])
    )
    return bundle


def _items(dataset: Artifact, titles: pa.Table) -> pa.Table:
    """The items that have events, most popular of late first, with their titles."""
    items = read_parquet(dataset, "items.parquet")
    items = items.filter(pc.greater(pc.add(items["popularity"], items["latest_popularity"]), 0))
    items = items.sort_by([("latest_popularity", "descending"), ("popularity", "descending")])
    title = titles["title"].take(pc.index_in(items["item_id"], titles["item_id"]))
    return pa.table(
        {"item_id": items["item_id"], "title": title, "recent_events": items["latest_popularity"]}
    )
