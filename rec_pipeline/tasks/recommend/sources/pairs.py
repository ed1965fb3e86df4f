"""Sparse sets of (user, item) pairs, and scores for them. A user is a row of the query."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from rec_pipeline.evaluation.lists import Ranking


def keys_of(rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """One int64 for each pair, which sorts by row and then by item."""
    return rows.astype(np.int64, copy=False) << 32 | items


def spans(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every place in these ranges, in their order: the number of its range, and the place."""
    numbers = np.arange(len(starts)).repeat(lengths)
    return numbers, np.arange(len(numbers)) + (starts + lengths - lengths.cumsum()).repeat(lengths)


@dataclass(frozen=True, eq=False)
class Pairs:
    keys: np.ndarray
    """Distinct and ascending."""

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def rows(self) -> np.ndarray:
        return self.keys >> 32

    @cached_property
    def items(self) -> np.ndarray:
        return self.keys & 0xFFFFFFFF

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


@dataclass(frozen=True, eq=False)
class Scores:
    pairs: Pairs
    values: np.ndarray
    """float32."""

    @classmethod
    def of_matrix(cls, matrix: csr_array) -> Self:
        matrix.sort_indices()
        rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
        return cls(Pairs(keys_of(rows, matrix.indices)), matrix.data)

    def as_matrix(self, users: int, items: int) -> csr_array:
        # With wider indices, SciPy would convert all of the other matrix's for each product.
        columns, offsets = self.pairs.items.astype(np.int32), self.pairs.offsets(users).astype(np.int32)
        return csr_array((self.values, columns, offsets), (users, items))

    def of(self, pairs: Pairs) -> np.ndarray:
        """0 for a pair without a score."""
        return np.append(self.values, np.float32(0))[self.pairs.find(pairs.keys)]

    def where(self, keep: np.ndarray) -> "Scores":
        return self if keep.all() else Scores(Pairs(self.pairs.keys[keep]), self.values[keep])

    def order(self, users: int) -> tuple[np.ndarray, np.ndarray]:
        """The pairs by row and falling score, and the rank from 0 in its row of each place in that order.

        Equal scores keep the order of the items, so a user's list does not depend on the other users.
        """
        bits = self.values.astype(np.float32, copy=False).view(np.int32).astype(np.int64)
        rising = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # These sort as the floats do.
        order = np.argsort((self.pairs.rows << 33) - rising, kind="stable")
        return order, np.arange(len(order)) - self.pairs.offsets(users)[self.pairs.rows]

    def best(self, users: int, k: int) -> Ranking:
        (order, ranks), found = self.order(users), Ranking.empty(users, k)
        order, ranks = order[ranks < k], ranks[ranks < k]
        rows = self.pairs.rows[order]
        found.items[rows, ranks], found.scores[rows, ranks] = self.pairs.items[order], self.values[order]
        return found

    def highest(self, users: int, most: int) -> "Scores":
        """Each user's `most` highest scores."""
        if np.diff(self.pairs.offsets(users)).max(initial=0) <= most:
            return self
        (order, ranks), keep = self.order(users), np.zeros(len(self.values), bool)
        keep[order[ranks < most]] = True
        return self.where(keep)

    def shares(self, users: int, most: int) -> "Scores":
        """The same, scaled to a sum of 1 for each user."""
        kept = self.where(self.values > 0).highest(users, most)
        totals = np.bincount(kept.pairs.rows, kept.values, users)
        return Scores(kept.pairs, (kept.values / totals[kept.pairs.rows]).astype(np.float32))
