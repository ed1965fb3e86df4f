"""Encoded examples in flat arrays, in the form that a stream shuffles and cuts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Ragged:
    """Any number of weighted ids for each row, end to end."""

    offsets: np.ndarray
    """int64 `[rows + 1]`."""
    ids: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Ragged":
        starts, lengths = self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows]
        offsets = np.append(0, lengths.cumsum())
        places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return Ragged(offsets, self.ids[places], self.weights[places])

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        return cls(
            np.append(0, np.concatenate([np.diff(part.offsets) for part in parts]).cumsum()),
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )


@dataclass(frozen=True, eq=False)
class Rows:
    arrays: dict[str, np.ndarray]
    """At least one. The first axis is the rows."""
    lists: dict[str, Ragged] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(
            {name: values.take(rows, 0) for name, values in self.arrays.items()},
            {name: values.take(rows) for name, values in self.lists.items()},
        )

    def slice(self, start: int, stop: int) -> "Rows":
        """The rows `start:stop`. `stop` may lie past the end."""
        return self.take(np.arange(start, min(stop, len(self))))

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return cls(
            {name: np.concatenate([part[name] for part in parts]) for name in parts[0].arrays},
            {name: Ragged.concatenate([part.lists[name] for part in parts]) for name in parts[0].lists},
        )
