"""A column of ids: text that never changes, and what can be wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.table import Faults, Table, content, flags, matches
from rec_pipeline.data.reading.values import as_text, is_blank

MAX_ID_BYTES = 2048
_PLACEHOLDERS = ("null", "NULL", "None", "nan", "NaN", "\\N", "undefined", "(not set)", "#N/A")
_SPREADSHEET_NUMBER = r"^\d([.,]\d+)?[eE]\+\d\d$"


@dataclass
class IdColumn:
    """Reads one column batch by batch, and counts what deserves a warning."""

    table: Table
    name: str
    missing: Sequence[str] = ()
    """Words that stand for no id."""

    def __post_init__(self) -> None:
        self._rounded, self._placeholders, self._decomposed = _Sightings(), _Sightings(), _Sightings()

    def read(self, values: pa.Array) -> tuple[pa.StringArray, Faults]:
        ids = as_text(values)
        absent = is_blank(ids)
        if self.missing:
            absent |= flags(pc.is_in(ids, pa.array(self.missing)))
        faults = {f"no id in {self.name}": absent}
        if pa.types.is_floating(values.type):
            exact = 2.0 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
            too_large = flags(pc.greater_equal(pc.abs(values.cast(pa.float64())), exact))
            faults[f"the id in {self.name} is stored as a float that has lost digits"] = too_large
        elif not pa.types.is_integer(values.type):
            faults[f"the id in {self.name} is longer than {MAX_ID_BYTES} bytes"] = flags(
                pc.greater(pc.binary_length(ids), MAX_ID_BYTES)
            )
            # A search in the bytes spares nearly every batch the search row by row.
            data = content(ids).to_pybytes()
            if b"\n" in data:
                faults[f"the id in {self.name} holds a line break"] = flags(pc.match_substring(ids, "\n"))
            if b"+" in data:
                self._rounded.add(ids.filter(matches(ids, _SPREADSHEET_NUMBER)))
            if b"\xcc" in data:
                self._decomposed.add(ids.filter(matches(ids, "[A-Za-z][\u0300-\u033f]")))
            self._placeholders.add(ids.filter(flags(pc.is_in(ids, pa.array(_PLACEHOLDERS))) & ~absent))
        return ids, faults

    def warn(self) -> None:
        """To be called once, after the last batch."""
        if self._rounded.count:
            self.table.warn(
                f"{self._rounded} in {self.name} look like numbers that a spreadsheet rounded to E+ form, so "
                "different ids may have become one. They are kept as they are; export the column as text."
            )
        if self._decomposed.count:
            self.table.warn(
                f"{self._decomposed} in {self.name} have an accent as a character of its own. They are "
                "kept as they are, and differ from ids that look the same with a composed letter."
            )
        if self._placeholders.count:
            self.table.warn(
                f"{self._placeholders} in {self.name} may stand for a missing id. They are kept as ids; "
                "data.source.missing_ids rejects them."
            )


@dataclass
class _Sightings:
    count: int = 0
    example: str = ""

    def add(self, ids: pa.StringArray) -> None:
        if len(ids):
            self.count += len(ids)
            self.example = self.example or ids[0].as_py()

    def __str__(self) -> str:
        return f"{self.count:,} of the ids (such as {self.example!r})"
