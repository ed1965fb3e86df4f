"""The events of one source file."""

from types import SimpleNamespace

import pandas as pd
import pyarrow as pa

from rec_pipeline.data.summary import Summary
from rec_pipeline.storage import files


def read_frame(uri, names):
    with files.local_copy(uri) as path:
        if uri.endswith(".parquet"):
            return pd.read_parquet(path)
        if uri.endswith(".dat"):
            return pd.read_csv(path, sep="::", names=names, dtype=str, engine="python", encoding="latin-1")
        return pd.read_csv(path, dtype=str, keep_default_na=False)


class EventFile:
    def __init__(self, uri, data):
        self.uri, self.timed, self.summary = uri, data.source.order == "time", Summary()

    def read(self):
        frame = read_frame(self.uri, ["user_id", "item_id", "rating", "timestamp"])
        time = frame["timestamp"] if self.timed else pd.Series(0, frame.index)
        if time.dtype.kind != "M":
            time = pd.to_datetime(time.astype("int64"), unit="s")
        columns = {name: pa.array(frame[name].astype(str).tolist(), pa.string()) for name in ("user_id", "item_id")}
        events = pa.record_batch(columns | {"time": pa.array(time.dt.as_unit("us").astype("int64"))})
        self.summary.add_events(events, self.timed)
        yield SimpleNamespace(events=events, rejects=[], share_read=1.0)
