"""Sparse sets of (user, item) pairs, and scores for them. A user is a row of the query."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from rec_pipeline.evaluation.lists import Ranking

_LOW = 0xFFFFFFFF


def keys_of(rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """One int64 for each pair, which sorts by row and then by item."""
    return rows.astype(np.int64, copy=False) << 32 | items


def spans(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every place in these ranges, in their order: the number of its range, and the place."""
    numbers = np.arange(len(starts)).repeat(lengths)
    return numbers, np.arange(len(numbers)) + (starts + lengths - lengths.cumsum()).repeat(lengths)


def entries(matrix: csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `spans` of these rows in the matrix's `indices` and `data`."""
    starts = matrix.indptr[rows]
    return spans(starts, matrix.indptr[rows + 1] - starts)


def begins(values: np.ndarray) -> np.ndarray:
    """Marks the first of each run of equal values."""
    marks = np.empty(len(values), bool)
    marks[:1], marks[1:] = True, values[1:] != values[:-1]
    return marks


def distinct(keys: np.ndarray) -> np.ndarray:
    """`np.unique`, in a fraction of its time."""
    keys = np.sort(keys)
    return keys[begins(keys)]


class Pairs:
    __slots__ = ("items", "keys", "rows")

    def __init__(self, keys: np.ndarray) -> None:
        """`keys` are distinct and ascending."""
        self.keys, self.rows, self.items = keys, keys >> 32, keys & _LOW

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The place of each key among these pairs, or -1."""
        if not len(self):
            return np.full(len(keys), -1)
        places = self.keys.searchsorted(keys)
        return np.where(self.keys.take(places, mode="clip") == keys, places, -1)

    def shared_with(self, other: "Pairs") -> np.ndarray:
        """The places of those that the other set has too."""
        places = self.find(other.keys)
        return places[places >= 0]

    def offsets(self, users: int) -> np.ndarray:
        """Where each row starts, and the last ends."""
        return self.rows.searchsorted(np.arange(users + 1))

    def counts(self, users: int) -> np.ndarray:
        """How many each row has."""
        offsets = self.offsets(users)
        return offsets[1:] - offsets[:-1]


@dataclass(frozen=True, eq=False)
class Scores:
    pairs: Pairs
    values: np.ndarray
    """float32."""

    @classmethod
    def of_matrix(cls, matrix: csr_array) -> Self:
        rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
        bits = int(matrix.shape[1]).bit_length()
        if matrix.dtype == np.float32 and matrix.shape[0] << bits <= 2**31 and not matrix.has_sorted_indices:
            # With the value in its key's low half, NumPy sorts a product several times as fast as SciPy.
            packed = (rows << bits | matrix.indices) << 32 | matrix.data.view(np.uint32)
            packed.sort()
            items = packed >> 32 & (1 << bits) - 1
            return cls(Pairs(keys_of(rows, items)), packed.astype(np.uint32).view(np.float32))
        matrix.sort_indices()
        return cls(Pairs(keys_of(rows, matrix.indices)), matrix.data)

    def as_matrix(self, users: int, items: int) -> csr_array:
        # With wider indices, SciPy would convert all of the other matrix's for each product.
        columns, offsets = self.pairs.items.astype(np.int32), self.pairs.offsets(users).astype(np.int32)
        return csr_array((self.values, columns, offsets), (users, items))

    def times(self, matrix: csr_array, users: int) -> "Scores":
        """The product with a matrix that has a row for each item."""
        if users != 1:
            return Scores.of_matrix(self.as_matrix(users, matrix.shape[0]) @ matrix)
        # For one user, SciPy's checks take far longer than the sums. These run in the same order as its own.
        owners, places = entries(matrix, self.pairs.items)
        sums = np.zeros(matrix.shape[1], np.float32)
        np.add.at(sums, matrix.indices[places], self.values[owners] * matrix.data[places])
        items = (sums != 0).nonzero()[0]
        return Scores(Pairs(items), sums[items])

    def plus(self, other: "Scores") -> "Scores":
        pairs = Pairs(distinct(np.concatenate([self.pairs.keys, other.pairs.keys])))
        sums = np.zeros(len(pairs), np.float32)
        for one in (self, other):
            sums[pairs.keys.searchsorted(one.pairs.keys)] += one.values
        return Scores(pairs, sums)

    def of(self, keys: np.ndarray) -> np.ndarray:
        """0 for a pair without a score."""
        if not len(self.values):
            return np.zeros(len(keys), np.float32)
        places = self.pairs.keys.searchsorted(keys)
        return self.values.take(places, mode="clip") * (self.pairs.keys.take(places, mode="clip") == keys)

    def where(self, keep: np.ndarray) -> "Scores":
        places = keep.nonzero()[0]
        return (
            self if len(places) == len(keep) else Scores(Pairs(self.pairs.keys[places]), self.values[places])
        )

    def order(self, users: int) -> np.ndarray:
        """The pairs by row and falling score.

        Equal scores keep the order of the items, so a user's list does not depend on the other users.
        """
        order = stable_order(_falling(self.values))
        return order if users == 1 else order[stable_order(self.pairs.rows[order])]

    def best(self, users: int, k: int) -> Ranking:
        kept = self if users == 1 else self.highest(users, k)
        order, found = kept.order(users), Ranking.empty(users, k)
        order = order[:k] if users == 1 else order
        rows = kept.pairs.rows[: len(order)]
        ranks = np.arange(len(order)) - (0 if users == 1 else kept.pairs.offsets(users)[rows])
        found.items[rows, ranks], found.scores[rows, ranks] = kept.pairs.items[order], kept.values[order]
        return found

    def highest(self, users: int, most: int) -> "Scores":
        """Each user's `most` highest scores. Of equal ones, those of the first items."""
        if len(self.values) <= most or (counts := self.pairs.counts(users)).max() <= most:
            return self
        if not most:
            return self.where(np.zeros(len(self.values), bool))
        keys = self.pairs.rows << 32 | _falling(self.values).view(np.uint32) ^ 1 << 31
        ordered, lasts = np.sort(keys), counts.cumsum() - counts + np.minimum(counts, most) - 1
        limits = ordered[lasts].repeat(counts)
        keep, ties = keys < limits, np.flatnonzero(keys == limits)
        room, rows = lasts + 1 - ordered.searchsorted(ordered[lasts]), self.pairs.rows[ties]
        keep[ties] = np.arange(len(ties)) < (rows.searchsorted(np.arange(users)) + room)[rows]
        return self.where(keep)

    def shares(self, users: int, most: int) -> "Scores":
        """The same, scaled to a sum of 1 for each user."""
        kept = self.where(self.values > 0).highest(users, most)
        totals = np.bincount(kept.pairs.rows, kept.values, users)
        return Scores(kept.pairs, (kept.values / totals[kept.pairs.rows]).astype(np.float32))


def _falling(values: np.ndarray) -> np.ndarray:
    """int32 numbers that sort as the floats' negatives do."""
    bits = (np.float32(0) - values.astype(np.float32, copy=False)).view(np.int32)
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def stable_order(values: np.ndarray) -> np.ndarray:
    """A stable `argsort` of 32-bit numbers. NumPy sorts values many times as fast as it sorts places."""
    packed = values.astype(np.int64) << 32 | np.arange(len(values))
    packed.sort()
    return packed & _LOW
