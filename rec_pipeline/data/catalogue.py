"""The item catalogue."""

import pyarrow as pa

from rec_pipeline.data.event_file import read_frame
from rec_pipeline.storage.artifact import fingerprint


def read_titles(data):
    schema = pa.schema({"item_id": pa.string(), "title": pa.string()})
    if data.items is None:
        return schema.empty_table()
    frame = read_frame(data.items, ["item_id", "title", "genres"])
    return pa.table({name: frame[name].astype(str).tolist() for name in schema.names}, schema)


def catalogue_digest(data):
    return fingerprint(read_titles(data).to_pydict())
