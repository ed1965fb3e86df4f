"""Rows of the validation or test part: histories, and the targets that follow them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking, TargetRanks
from rec_pipeline.tasks.recommend.sources.pairs import keys_of


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A row is one list to be made. Items are numbered as in the dataset."""

    histories: Sequences
    times: np.ndarray
    """For each row: the start of its period, the end of its session so far, or the time of its one target."""
    targets: np.ndarray
    rows: np.ndarray
    """The row of each target, ascending."""
    in_periods: bool
    """If not, each row has one target."""

    @classmethod
    def of(cls, table: pa.Table, new_only: bool = False) -> Self:
        """With `new_only`, a period's repeats are no targets, and a row without others is left out."""
        histories, times = Sequences.from_arrow(table), table["target_time"].to_numpy()
        if "target" in table.column_names:
            return cls(histories, times, table["target"].to_numpy(), np.arange(len(table)), False)
        lists = table["targets"].combine_chunks()
        rows = np.arange(len(table)).repeat(lists.value_lengths().to_numpy())
        whole = cls(histories, times, lists.flatten().to_numpy(), rows, True)
        if not new_only:
            return whole
        kept, rows = np.unique(rows[~whole.repeats], return_inverse=True)
        return cls(histories.take(kept), times[kept], whole.targets[~whole.repeats], rows, True)

    def __len__(self) -> int:
        return len(self.histories)

    @cached_property
    def repeats(self) -> np.ndarray:
        """Marks the targets that their row's history holds."""
        had = keys_of(np.arange(len(self)).repeat(self.histories.lengths), self.histories.items)
        return np.isin(keys_of(self.rows, self.targets), had)

    def request_times(self, as_of: int, request_time: str) -> tuple[np.ndarray | int, np.ndarray | int]:
        """When the lists are asked for, and when they would be under the other `evaluation.request_time`."""
        return (self.times, as_of) if self.in_periods or request_time == "target" else (as_of, self.times)

    def ranks_in(self, found: Ranking, numbers: np.ndarray) -> TargetRanks:
        """Of a period's targets, their places. A single target has been ranked among all items."""
        return self.places_in(found, numbers) if self.in_periods else TargetRanks(found.ranks, self.rows)

    def places_in(self, found: Ranking, numbers: np.ndarray) -> TargetRanks:
        """Where the targets stand in lists that know the dataset's items by these `numbers`."""
        wanted = numbers[self.targets][:, None]
        hits = (found.items[self.rows] == wanted) & (wanted >= 0)
        return TargetRanks(np.where(hits.any(1), hits.argmax(1) + 1, np.inf), self.rows)


def by_cut(table: pa.Table, most: int) -> Iterator[tuple[int | None, pa.Table]]:
    """Slices of at most so many rows, each within one period, with the time at which that starts."""
    cuts = table["cut"].to_numpy() if "cut" in table.column_names else np.zeros(len(table), int)
    starts = np.union1d(np.flatnonzero(np.diff(cuts)) + 1, np.arange(0, len(table), most)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(table)], strict=False):
        yield int(cuts[start]) if "cut" in table.column_names else None, table[start:stop]
