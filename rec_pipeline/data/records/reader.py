"""What the readers of impressions and edges share: the choice of files, and each row's time or part."""

import re
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import OPTIONAL_COLUMNS
from rec_pipeline.config.split import GivenSplit, Split
from rec_pipeline.data.reader import Reader
from rec_pipeline.data.reading.listing import Listing
from rec_pipeline.data.reading.table import Batch, Faults, Table
from rec_pipeline.data.reading.times import TimeColumn
from rec_pipeline.data.time_columns import find_time
from rec_pipeline.errors import InputError
from rec_pipeline.storage import files

PARTS = ("train", "validation", "test")
"""A row's column `part` holds a number in here."""

_USUAL_NAMES = {"test": "test(ing)?", "validation": "val|valid|validation|dev", "train": "train(ing)?|data$"}


class RecordReader(Reader):
    def __init__(self, data: DataSettings, split: Split) -> None:
        self._given = split if isinstance(split, GivenSplit) else None
        changes = dict.fromkeys(OPTIONAL_COLUMNS, False) | ({"order": "file"} if self._given else {})
        super().__init__(data.model_copy(update={"source": data.source.model_copy(update=changes)}))

    def find(self, store_uri: str | None = None) -> Listing:
        listing = super().find(store_uri)
        if not self._given:
            return listing
        named = {file.uri: self._named_part(file.uri) for file in listing.files}
        for part in PARTS:
            if (pattern := getattr(self._given, part)) and part not in named.values():
                raise InputError(f"No file of {self.data.events} matches {pattern!r} (split.{part}).")
        if "train" not in named.values():
            if all(named.values()):
                raise InputError(f"All files of {self.data.events} are named as held out. Set split.train.")
            return listing
        others = [self._relative(uri) for uri, part in named.items() if not part]
        note = [f"Passed over as in no part of the split: {', '.join(others[:5])}."] if others else []
        kept = [file for file in listing.files if named[file.uri]]
        return Listing(kept, listing.warnings + ([] if self._given.train else note))

    def settings(self, uri: str) -> dict[str, Any]:
        source = self.data.source.model_dump(mode="json", exclude=set(OPTIONAL_COLUMNS))
        return super().settings(uri) | {"source": source, "part": self.part_of(uri)}

    def part_of(self, uri: str) -> int:
        """Under the `time` split, all files count as training files."""
        return PARTS.index((self._given and self._named_part(uri)) or "train")

    @property
    def parquet_options(self) -> dict[str, Any]:
        return {"write_statistics": ["time"]}

    @cached_property
    def _folder(self) -> str:
        root = files.normalize(self.data.events or "")
        return root if not re.search(r"[*?\[]", root) else re.split(r"[*?\[]", root)[0].rpartition("/")[0]

    def _relative(self, uri: str) -> str:
        """The file's path below `data.events`; empty if that setting names the file itself."""
        return uri.removeprefix(self._folder).lstrip("/")

    def _named_part(self, uri: str) -> str | None:
        name = self._relative(uri)
        patterns = {part: getattr(self._given, part) for part in _USUAL_NAMES}
        for part, pattern in patterns.items():
            if pattern and fnmatchcase(name, pattern):
                return part
        words = re.sub(r"\.(gz|zst|bz2|xz|zip)$", "", name.lower())
        for part, usual in _USUAL_NAMES.items():
            if not patterns[part] and re.search(f"(?<![a-z])({usual})(?![a-z])", words):
                return part
        return None


class Stamps:
    """Gives the rows of a table their `time`, which is 0 without times, and their `part`."""

    def __init__(self, table: Table, data: DataSettings, part: int) -> None:
        source, self._part, self._times = data.source, part, None
        self.names: list[str] = []
        if source.order == "time":
            name, clock = find_time(table, source, ", or split.kind=given for rows without times")
            self._times = TimeColumn(table, name, clock, source.timestamp_format, source.timezone)
            self.names = [name, clock or name]
            table.detected |= {"timestamp_column": name, "clock_column": clock}
            table.detected["timestamp_format"] = self._times.format

    def read(self, batch: Batch) -> tuple[dict[str, np.ndarray], list[tuple[pa.Array, Faults]]]:
        """The two columns, and what `Table.sort_out` is to check."""
        times, checked = np.zeros(len(batch.lines), np.int64), []
        if self._times:
            times, faults = self._times.read(values := self._times.values(batch))
            checked.append((values, faults))
        return {"time": times, "part": np.full(len(times), self._part, np.int8)}, checked
