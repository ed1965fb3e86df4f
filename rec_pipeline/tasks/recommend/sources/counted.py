"""The base of the sources that count, and the log that they count in."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import ClassVar

import duckdb
import numpy as np
import pyarrow as pa
from pydantic import BaseModel
from scipy.sparse import csr_array, safely_cast_index_arrays

from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import DAY
from rec_pipeline.tasks.recommend.sources.base import Source
from rec_pipeline.tasks.recommend.sources.pair_log import NEVER, Had, PairLog
from rec_pipeline.tasks.recommend.sources.terms import Terms

Arrays = Mapping[str, np.ndarray]
UNIT = 2**30
THREADS = min(len(os.sched_getaffinity(0)), 4)
_OPTIONAL_COLUMNS = {
    "type": ("type", "-1::SMALLINT"),
    "value": ("value", "'NaN'::FLOAT"),
    "orders": ("nullif(orders, 0)", "NULL::BIGINT"),
}
"""SQL for each, in a log with and without it."""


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
    by_position: bool = False
    """Under `leave_one_out`: a day is one place in a history, and `time` lies after each user's last."""


class Past:
    """All that is known at a cut.

    The table `had` has a row for each `user` and `item` before the cut: the times `first` and `last`, the
    numbers of `days` and `events`, and the time of the `last_target` event. The table `past` has the
    events themselves: `user`, `item`, `time`, `is_target`, `type`, `value` and `orders`.
    Each basket of a guest is a `user` of its own, with a negative number.
    """

    def __init__(
        self, log: PairLog, database: duckdb.DuckDBPyConnection, cut: Cut, terms: Terms | None = None
    ) -> None:
        """`terms` are the catalogue's, with a row for each item. Items with events come first."""
        self._log, self._database, self.cut, self.terms = log, database, cut, terms
        self.scratch, self.columns = log.folder, log.columns
        known = log.items_before(cut.time)
        self.dataset_numbers = np.flatnonzero(known)
        self.numbers = np.where(known, known.cumsum() - 1, -1)
        """The cut's number of each item of the dataset, or -1."""

    def had(self, time: int | None = None) -> Iterator[Had]:
        """That table, a part at a time. With a `time` before the cut, as it was then."""
        return self._log.had(self.cut.time if time is None else min(time, self.cut.time), self.numbers)

    def targets(self, since: int = -NEVER) -> Iterator[Had]:
        """The target events from then on, a part at a time. `last` is their time."""
        return self._log.targets(since, self.cut.time, self.numbers)

    def totals(
        self,
        values: Callable[[Had], Mapping[str, np.ndarray | float]],
        time: int | None = None,
        highest: Collection[str] = (),
    ) -> dict[str, np.ndarray]:
        """float64 `[items]`: the sums of these values of `had`, or for the names in `highest` that."""
        found: dict[str, np.ndarray] = {}
        for had in self.had(time):
            for name, own in values(had).items():
                by, start = (np.maximum, -np.inf) if name in highest else (np.add, 0.0)
                if name not in found:
                    found[name] = np.full(self.cut.items, start)
                by.at(found[name], had["item"], np.asarray(own, np.float64))
        return found

    def decayed(self, times: np.ndarray, half_life: float, cut: int | None = None) -> np.ndarray:
        """Weights that halve every `half_life` days before the cut.

        They are whole numbers of `UNIT`ths, so that a sum does not depend on the order of its terms.
        """
        weights = (times - (self.cut.time if cut is None else cut)) * (np.log(2) / (half_life * DAY))
        np.maximum(weights, -30, out=weights)  # Smaller numbers are slow, and round to 0.
        np.exp(weights, out=weights)
        return np.rint(weights * UNIT, out=weights) / UNIT

    def sql(self, query: str) -> pa.Table:
        """The result of a query on `had` and `past`. On a large log, `totals` is many times as fast."""
        from pyarrow.dataset import dataset  # It imports pandas, which a rank does not need.

        with self._database.cursor() as cursor:
            cursor.register("log", dataset(self._log.paths, format="arrow"))
            numbers = {"item": self.dataset_numbers, "number": np.arange(len(self.dataset_numbers))}
            cursor.register("numbers", pa.table(numbers))
            extras = (
                f"{own if name in self.columns else none} AS {name}"
                for name, (own, none) in _OPTIONAL_COLUMNS.items()
            )
            before = f"FROM log JOIN numbers USING (item) WHERE last < {self.cut.time}"
            cursor.execute(f"""
                SET enable_progress_bar = false;
                CREATE TEMP VIEW past AS
                SELECT user, number::INTEGER AS item, last AS time, is_target, {", ".join(extras)} {before};
                CREATE TEMP VIEW had AS
                SELECT user, number::INTEGER AS item, first, last, days, events,
                    nullif(last_target, {-NEVER}) AS last_target
                {before} AND next >= {self.cut.time}
            """)
            return cursor.sql(query).to_arrow_table()

    def by_item(self, query: str) -> dict[str, np.ndarray]:
        """The query's other columns as float32 `[items]`, by its column `item`. Missing ones are NaN."""
        table = self.sql(query)
        found = {name: np.full(self.cut.items, np.nan, np.float32) for name in table.column_names[1:]}
        for name, values in found.items():
            values[table["item"].to_numpy()] = table[name].to_numpy()
        return found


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

    @classmethod
    def fit_each(cls, pasts: Sequence[Past]) -> Iterator[Arrays]:
        """For several cuts of one log, oldest first."""
        return prefetched(cls.fit, pasts, THREADS)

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
