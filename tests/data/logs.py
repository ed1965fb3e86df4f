"""Writes small event logs, and reads them back as plain Python values."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.event_file import EventFile
from rec_pipeline.data.summary import Summary

HEADER = "user_id,item_id,timestamp\n"
SECONDS = 1710320400
NINE = datetime(2024, 3, 13, 9, tzinfo=UTC)
"""The same instant as `SECONDS`."""


@dataclass
class Read:
    events: list[tuple[str, str, datetime]]
    rejects: list[tuple[int, str]]
    """Line and reason."""
    summary: Summary
    values: list[float | None]

    @property
    def pairs(self):
        return [event[:2] for event in self.events]

    @property
    def items(self):
        return [event[1] for event in self.events]

    @property
    def times(self):
        return [event[2] for event in self.events]

    @property
    def warnings(self):
        return "\n".join(self.summary.warnings)


def write(path, content):
    """Text, bytes, or a dict of columns for Parquet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def read(folder, content, **settings):
    """Takes settings of `data` and of `data.source`. The file's name never says what it holds."""
    own = {name: settings.pop(name) for name in settings.keys() & DataSettings.model_fields}
    data = DataSettings(source=settings, **own)
    file = EventFile(write(folder / "log", content), data)
    events, rejects, values = [], [], []
    for batch in file.read():
        for user, item, time in zip(
            *batch.events.select(["user_id", "item_id", "time"]).to_pydict().values(), strict=True
        ):
            events.append((user, item, datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time)))
        values += batch.events.to_pydict().get("values", [])
        rejects += [(row["line"], row["reason"]) for row in batch.rejects.to_pylist()]
    return Read(events, rejects, file.summary, values)
