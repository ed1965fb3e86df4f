"""The table of items that a recommender's bundle holds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import DAY, Sequences, as_of_time
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.titles import titles_of
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts


def bundled_items(dataset: Artifact, known: pa.ChunkedArray, titles: pa.Table) -> pa.Table:
    """The items that have events and the others that the network has `known`, most popular of late first."""
    items = read_parquet(dataset, "items.parquet")
    items = items.filter(pc.greater(pc.add(items["popularity"], items["latest_popularity"]), 0))
    logged = items.sort_by([("popularity", "descending")])["item_id"]
    ids = pa.chunked_array([*logged.chunks, *known.filter(numbers_in(known, logged) < 0).chunks])
    return described(ids.combine_chunks(), dataset, titles).sort_by([("recent_events", "descending")])


def described(ids: pa.Array, dataset: Artifact, titles: pa.Table) -> pa.Table:
    """`item_id`, `title` and `recent_events`. That counts one for each user, so no one user can raise it."""
    logged = read_parquet(dataset, "items.parquet", ["item_id"])["item_id"]
    since = (
        as_of_time(SequenceDatasetFacts.of(dataset).last_day) - dataset.settings["data"]["recent_days"] * DAY
    )
    counts = np.zeros(len(logged) + 1, np.int64)
    for _, table in Shards(dataset, "histories").scan():
        rows = Sequences.from_arrow(table)
        np.add.at(counts, rows.where(rows.times >= since).distinct().items, 1)
    title = titles_of(ids, titles, dataset)
    return pa.table({"item_id": ids, "title": title, "recent_events": counts[numbers_in(ids, logged)]})
