"""A column of ids: text that never changes, and what can be wrong with it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.placeholders import Placeholders
from rec_pipeline.data.reading.table import Faults, Table, content, flags, matches
from rec_pipeline.data.reading.values import as_text, is_blank

MAX_ID_BYTES = 2048
PLACEHOLDERS = ("null", "NULL", "None", "nan", "NaN", "\\N", "undefined", "(not set)", "#N/A")
_MAYBE_MISSING = "may stand for a missing id, which data.source.missing_ids would leave out"
_SUSPICIONS = (
    (
        b"+",
        r"^\d([.,]\d+)?[eE]\+\d\d$",
        "look like numbers that a spreadsheet rounded to E+ form, so different ids may have become one",
    ),
    (
        b".",
        r"^\d+\.0$",
        "look like integers written as floats, and match no id without the .0 (SQL has `regexp_replace`)",
    ),
    (
        b"@",
        "[A-Z].*@|@.*[A-Z]",
        "are addresses with capitals, and match none in lower case (SQL has `lower`)",
    ),
    (
        b"\xcc",
        "[A-Za-z][\u0300-\u033f]",
        "have an accent apart from its letter, and match no id with both in one",
    ),
)
"""A byte that such an id must hold, its pattern, and the warning."""


class IdColumn:
    """Reads one column batch by batch. `missing` are words that stand for no id."""

    def __init__(
        self,
        table: Table,
        name: str,
        missing: Sequence[str] | None = None,
        placeholders: Placeholders | None = None,
    ) -> None:
        self._table, self._name, self._missing, self._placeholders = table, name, missing, placeholders
        self.absent = f"no id in {name}"
        """The fault of an empty id."""
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def read(self, values: pa.Array) -> tuple[pa.StringArray, Faults]:
        ids = as_text(values)
        absent = is_blank(ids)
        if self._placeholders:
            absent |= self._placeholders.among(ids)
        if self._missing:
            absent |= flags(pc.is_in(ids, pa.array(self._missing)))
        faults = {self.absent: absent}
        the_id = f"the id in {self._name}"
        if pa.types.is_floating(values.type):
            exact = 2.0 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
            too_large = pc.greater_equal(pc.abs(values.cast(pa.float64())), exact)
            faults[f"{the_id} is stored as a float that has lost digits"] = flags(too_large)
        elif not pa.types.is_integer(values.type):
            too_long = pc.greater(pc.binary_length(ids), MAX_ID_BYTES)
            faults[f"{the_id} is longer than {MAX_ID_BYTES} bytes"] = flags(too_long)
            # A search in the bytes spares nearly every batch the search row by row.
            data = content(ids).to_pybytes()
            if b"\n" in data:
                faults[f"{the_id} holds a line break"] = flags(pc.match_substring(ids, "\n"))
            for byte, pattern, suspicion in _SUSPICIONS:
                if byte in data:
                    self._note(suspicion, ids, matches(ids, pattern))
            self._note(_MAYBE_MISSING, ids, flags(pc.is_in(ids, pa.array(PLACEHOLDERS))) & ~absent)
        return ids, faults

    def warn(self) -> None:
        """To be called once, after the last batch."""
        for suspicion, count in self._counts.items():
            self._table.warn(
                f"{count:,} of the ids (such as {self._examples[suspicion]!r}) in {self._name} {suspicion}. "
                "They are kept as they are."
            )

    def _note(self, suspicion: str, ids: pa.StringArray, rows: np.ndarray) -> None:
        if rows.any():
            self._counts[suspicion] += int(rows.sum())
            self._examples.setdefault(suspicion, ids[int(rows.argmax())].as_py())
