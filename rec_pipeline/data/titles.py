"""Items' titles where an item has many rows, as in an event log."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.table import matches
from rec_pipeline.data.reading.values import as_text
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet

LOGGED_TITLES = "titles.parquet"
"""In a dataset whose log has titles: `item_id` and `title`."""
_AGREEING_SHARE = 0.7
_ITEMS_A_TITLE = 5
"""Sizes and colours of a product may share its title. More items than this share only a category."""


def as_titles(values: pa.Array) -> pa.StringArray:
    """Text without the spaces around it. A blank is null."""
    texts = pc.utf8_trim_whitespace(as_text(values))
    return pc.if_else(pc.equal(texts, ""), None, texts)


def are_titles(values: pa.Array, users: pa.Array, items: pa.Array) -> bool:
    """Whether a column of some events names their items: users agree on an item's text, and items differ.

    A `title` can also be a review's, and a `name` the customer's or the event's.
    """
    rows = pa.table({"title": as_titles(values), "user": as_text(users), "item": as_text(items)})
    rows = rows.filter(matches(rows["title"], r"\pL")).drop_null().group_by(rows.column_names).aggregate([])
    votes = rows.group_by(["item", "title"]).aggregate([([], "count_all")])
    most = votes.group_by("item").aggregate([("count_all", "max")])["count_all_max"].to_numpy()
    agreeing, further = np.sum(most - 1), len(rows) - len(most)
    varied = len(rows["title"].unique()) > max(len(most) / _ITEMS_A_TITLE, 1)
    return bool(varied and agreeing > _AGREEING_SHARE * further)


def titles_of(ids: pa.Array, catalogue: pa.Table, dataset: Artifact) -> pa.ChunkedArray:
    """The items' titles in the catalogue, or else in the log. Null for an item that neither has."""
    titles = catalogue
    if dataset.names(LOGGED_TITLES):
        given = catalogue.filter(pc.not_equal(catalogue["title"], ""))
        titles = pa.concat_tables([given, read_parquet(dataset, LOGGED_TITLES), catalogue])
    return titles["title"].take(pc.index_in(ids, titles["item_id"]))


def commonest_titles(items: pa.ChunkedArray, titles: pa.ChunkedArray) -> pa.Table:
    """`item_id` and `title` of the items that have one. Of equally common titles, the last counts."""
    rows = pa.table({"item_id": items, "title": as_titles(titles), "row": np.arange(len(items))}).drop_null()
    votes = rows.group_by(["item_id", "title"]).aggregate([("row", "count"), ("row", "max")])
    ranked = votes.sort_by([("row_count", "descending"), ("row_max", "descending")])
    return ranked.select(["item_id", "title"]).take(
        pc.index_in(items.unique(), ranked["item_id"]).drop_null()
    )
