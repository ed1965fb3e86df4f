"""Ids that stand for no id, such as `NA`, or the `0` that a shop writes for its guests.

Each could be a real id too. So it counts as a placeholder only if it has far more rows than any other id.
"""

import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.lists import elements
from rec_pipeline.data.reading.table import Table, flags, matches
from rec_pipeline.data.reading.values import as_text, is_blank

NO_VALUE = r"[-0]+(\.0)?|-1(\.0)?|\?|\\n|[#<(]?(n/?a|nan|nil|null|none|undefined|unknown|not.set)[>)]?"
_GUEST = "guest|gast|anon|anonymous|unknown|walk.?in|cash|no.?e?mail|no.?reply"
NO_USER = f"{NO_VALUE}|9{{5,}}|({_GUEST})(.?(user|customer)|@.*)?"
_FIRST_ROWS = 200_000
"""In a file that is sorted by user, a real `0` fills much of the first batch, but not of this many rows."""
_FEWEST_ROWS = 5
_FEWEST_IDS = 10
_GLANCE = 256
_ZERO_LEAD = {NO_USER: 3, NO_VALUE: 10}
"""Items are often numbered by popularity, so a real item 0 can be further ahead than a real user 0."""


class Placeholders:
    """Finds them batch by batch among the ids that match `pattern`, or takes only those that are `given`."""

    def __init__(self, table: Table, name: str, pattern: str, given: Collection[str] | None = None) -> None:
        self._table, self._name, self._pattern = table, name, f"(?i)^({pattern})$"
        self._detect, self._rows, self._zero_lead = given is None, 0, _ZERO_LEAD[pattern]
        self.found = set(given or ())

    def among(self, ids: pa.StringArray) -> np.ndarray:
        """Marks the placeholders among the column's next ids."""
        self._rows += len(ids)
        if self._detect and self._suspects(ids) - self.found:
            self.found |= self._of_first_rows if self._rows <= _FIRST_ROWS else self._dominant(ids)
        return self.marks(ids)

    def marks(self, ids: pa.StringArray) -> np.ndarray:
        """Marks those that have been found so far."""
        return flags(pc.is_in(ids, pa.array(self.found))) if self.found else np.zeros(len(ids), bool)

    def far_ahead(self) -> str | None:
        """An id that stands out among the first rows, though too little to be sure or with no known name."""
        ids = as_text(elements(self._table.head([self._name])[self._name]))
        distinct, counts = pc.value_counts(ids.filter(~is_blank(ids))).flatten()
        if len(distinct) < _FEWEST_IDS:
            return None
        rows = counts.to_numpy()
        first, second = np.argsort(-rows)[:2]
        lead = 1.5 if re.match(self._pattern, distinct[first].as_py()) else 10
        return distinct[first].as_py() if rows[first] >= max(lead * rows[second], len(ids) / 50, 10) else None

    def _suspects(self, ids: pa.StringArray) -> set[str]:
        """A glance at a few rows spares nearly every batch the count of all its ids."""
        counts = Counter(ids.take(np.arange(0, len(ids), len(ids) // _GLANCE + 1)).to_pylist())
        return {one for one, count in counts.items() if count > 1 and one and re.match(self._pattern, one)}

    @cached_property
    def _of_first_rows(self) -> set[str]:
        columns: list[pa.Array] = []
        for batch in self._table.batches([self._name]):
            columns.append(as_text(elements(batch.columns[self._name])))
            if sum(map(len, columns)) >= _FIRST_ROWS:
                break
        return self._dominant(pa.concat_arrays(columns))

    def _dominant(self, ids: pa.StringArray) -> set[str]:
        distinct, counts = pc.value_counts(ids.filter(~is_blank(ids))).flatten()
        rows, suspect = counts.to_numpy(), matches(distinct, self._pattern)
        # Where ids are numbered from 0, it takes more to show that 0 is nobody.
        numbered = matches(distinct, r"^0+(\.0)?$") & matches(distinct, r"^0*1(\.0)?$").any()
        least = np.maximum(
            np.where(numbered, self._zero_lead, 2) * rows[~suspect].max(initial=0), _FEWEST_ROWS
        )
        return set(distinct.filter(suspect & (rows >= least)).to_pylist())
