"""The base of the sources that count, and the log that they count in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import duckdb
import numpy as np
from pydantic import BaseModel
from scipy.sparse import csr_array, safely_cast_index_arrays

from rec_pipeline.data.sequences import DAY
from rec_pipeline.tasks.recommend.sources.base import Source
from rec_pipeline.tasks.recommend.sources.terms import Terms

Arrays = Mapping[str, np.ndarray]


class Cut(BaseModel):
    """The moment at which counts are frozen."""

    time: int
    horizon_days: int
    items: int
    event_types: list[str] = []
    """The names behind the numbers in a history's `types`."""
    target_types: list[int] | None = None
    """The numbers of those that are predicted; by default all."""
    plugins: dict[str, str] = {}
    """The version of each source that is one."""


@dataclass(frozen=True)
class Past:
    """All that is known at a cut.

    The database's table `had` has a row for each `user` and `item` before the cut: the times `first` and
    `last`, the numbers of `days` and `events`, the time of the `last_target` event, and the
    `first_order` and `tie` of the first event. The view `past` has the events themselves.
    Each basket of a guest is a `user` of its own, with a negative number.
    """

    cut: Cut
    database: duckdb.DuckDBPyConnection
    terms: Terms | None
    """Of the catalogue, with a row for each item."""

    def decayed(self, time: str, half_life: float, cut: int | None = None) -> str:
        """SQL for a weight that halves every `half_life` days before the cut.

        It is a whole number of `UNIT`ths, so that a sum does not depend on the order of its terms.
        """
        rate = np.log(2) / (half_life * DAY)
        return f"({UNIT} * exp(({time} - {self.cut.time if cut is None else cut}) * {rate:.17e}))::BIGINT"

    def by_item(self, query: str) -> dict[str, np.ndarray]:
        """The query's other columns as float32 `[items]`, by its column `item`. Missing ones are NaN."""
        table = self.database.sql(query).to_arrow_table()
        found = {name: np.full(self.cut.items, np.nan, np.float32) for name in table.column_names[1:]}
        for name, values in found.items():
            values[table["item"].to_numpy()] = table[name].to_numpy()
        return found


UNIT = 2**30


class CountedSource(Source):
    """A source that is fitted by one pass over the past, and whose whole state is some named arrays."""

    name: ClassVar[str]
    version: ClassVar[int | str]
    """Only of a plug-in. It changes whenever the code would give other arrays or scores."""

    def __init__(self, cut: Cut, arrays: Arrays) -> None:
        self.cut, self.arrays = cut, arrays

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        return {}

    def _matrix(self, name: str) -> csr_array:
        *parts, shape = (self.arrays[f"{name}.{part}"] for part in ("data", "indices", "indptr", "shape"))
        matrix = csr_array((parts[0], parts[1], parts[2]), tuple(shape))
        matrix.indices, matrix.indptr = safely_cast_index_arrays(matrix)
        return matrix


def matrix_arrays(name: str, matrix: csr_array) -> Arrays:
    """As `CountedSource._matrix` reads them."""
    matrix.sort_indices()
    return {
        f"{name}.{part}": np.array(getattr(matrix, part)) for part in ("data", "indices", "indptr", "shape")
    }
