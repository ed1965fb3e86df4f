"""Looking for a user in a store, without the product's help."""

import io
import json
import re

import pyarrow.parquet as pq

from rec_pipeline.storage import files


def files_naming(uri, user):
    """Parquet is searched both as bytes, for its statistics and dictionaries, and as values."""
    word, found = re.compile(rb"(?<![\w-])" + re.escape(user.encode()) + rb"(?![\w-])"), []
    for file in files.list_files(uri):
        content = files.read_bytes(file.uri)
        if file.uri.endswith(".parquet"):
            table = pq.read_table(io.BytesIO(content))
            texts = [column.to_pylist() for column in table.columns if "string" in str(column.type)]
            content += b" " + json.dumps(texts).encode()
        if word.search(content):
            found.append(file.uri.removeprefix(f"{uri}/"))
    return found


def kinds_naming(uri, user):
    return {name.split("/")[0] for name in files_naming(uri, user)}


def event_times(uri):
    """In microseconds: those of all events and targets that any file holds, with or without an id."""
    times = set()
    for file in files.list_files(f"{uri}/**/*.parquet"):
        table = pq.read_table(io.BytesIO(files.read_bytes(file.uri)))
        for name in {"time", "times", "target_time"} & set(table.column_names):
            column = table[name].combine_chunks()
            times.update((column.flatten() if name == "times" else column.cast("int64")).to_pylist())
    return times
