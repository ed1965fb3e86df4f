"""How a task's source files are found and read."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.event_file import EventBatch, EventFile, open_log
from rec_pipeline.data.event_log import find_log
from rec_pipeline.data.reading.listing import Listing
from rec_pipeline.data.reading.parts import PartHeaders
from rec_pipeline.data.reading.table import Table
from rec_pipeline.data.summary import Summary
from rec_pipeline.data.users import UserColumns

EVENT_USERS = UserColumns(frozenset({"user_id"}), vocabularies=frozenset({("users.parquet", "user_id")}))


class SourceFile(Protocol):
    summary: Summary
    """Complete once `read` has come to its end."""

    def read(self) -> Iterator[EventBatch]: ...


class Reader:
    """Finds and opens the files of an event log. The readers of impressions and edges subclass it."""

    def __init__(self, data: DataSettings) -> None:
        self.data = data
        self.timed = data.source.order == "time"
        self.counted = {"users": "user_id", "items": "item_id"}
        """The columns of ids whose distinct values `inspect` counts."""
        self.user_columns = EVENT_USERS
        self.headers = PartHeaders([], self._open_table)
        """Of the files that `find` has listed."""

    def find(self, store_uri: str | None = None) -> Listing:
        listing, source = find_log(self.data, store_uri), self.data.source
        by_number = any(str(name).isdigit() for setting, name in source if setting.endswith("_column"))
        if source.header is None and not by_number:
            self.headers = PartHeaders([file.uri for file in listing.files], self._open_table)
        return listing

    def _open_table(self, uri: str) -> AbstractContextManager[Table]:
        return open_log(uri, self.data.source)

    def settings(self, uri: str) -> dict[str, Any]:
        """The settings that affect the conversion of that file, and so its version."""
        return self.data.model_dump(
            mode="json", include={"source", "event_types", "min_rating", "keep_returns", "where"}
        )

    def open(self, uri: str) -> SourceFile:
        return EventFile(uri, self.data, self.headers)

    @property
    def parquet_options(self) -> dict[str, Any]:
        return {
            # Dictionaries of a million ids cost more time than they save space.
            "use_dictionary": ["types", "quantities", "values", "titles"],
            "write_statistics": ["time"],
            "column_encoding": {
                "user_id": "DELTA_LENGTH_BYTE_ARRAY",
                "item_id": "DELTA_LENGTH_BYTE_ARRAY",
                "time": "DELTA_BINARY_PACKED",
            },
        }
