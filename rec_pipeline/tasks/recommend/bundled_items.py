"""The table of items that a retriever's bundle holds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet


def bundled_items(dataset: Artifact, known: pa.ChunkedArray, titles: pa.Table) -> pa.Table:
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
