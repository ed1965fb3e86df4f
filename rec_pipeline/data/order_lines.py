"""Exports that write an order's user and time on its first line only."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.placeholders import NO_VALUE
from rec_pipeline.data.reading.table import Batch, flags, matches
from rec_pipeline.data.reading.values import as_text, is_blank, is_text


class OrderLines:
    """Fills the blanks in the columns `names` from the line above, where that is of the same order."""

    def __init__(self, order: str, names: Sequence[str]) -> None:
        self._order, self._names = order, names
        self._above: dict[str, pa.Array] = {}
        """The last line of the batch before."""

    def filled(self, batch: Batch) -> Batch:
        columns = dict(batch.columns)
        for name in self._names:
            if (blank := _blank(columns[name])).any():
                columns[name] = self._fill(name, batch, blank)
        if len(batch.lines):
            self._above = {
                name: columns[name].take([len(batch.lines) - 1]) for name in (self._order, *self._names)
            }
        return replace(batch, columns=columns)

    def _fill(self, name: str, batch: Batch, blank: np.ndarray) -> pa.Array:
        orders, values = (
            pa.concat_arrays([self._above.get(own, batch.columns[own][:1]), batch.columns[own]])
            for own in (self._order, name)
        )
        ids = as_text(orders)
        rows = np.flatnonzero(blank & flags(pc.equal(ids[1:], ids[:-1]))) + 1
        sources = np.arange(len(values))
        sources[rows[~matches(ids.take(rows), f"(?i)^({NO_VALUE}|)$")]] = 0
        return values.take(np.maximum.accumulate(sources)[1:])


def _blank(values: pa.Array) -> np.ndarray:
    return is_blank(values) if is_text(values) else flags(values.is_null(nan_is_null=True))
