"""Laying histories of uneven length end to end in rows of one width.

The rows come out nearly full, so there is next to no arithmetic on padding and every row costs the same.
A mask keeps a row's histories apart. Flash attention needs only their bounds.
"""

from bisect import bisect_left, insort
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.training.batch import Batch
from rec_pipeline.training.layers import Spans, compute_dtype

_WIDTH_STEP = 16
"""Few distinct shapes let oneDNN reuse the kernels that it generates for each."""


@dataclass
class Packed(Batch):
    """Rows of histories. The tensors are int64 `[rows, width]`."""

    starts: Tensor
    """The column at which each event's history starts. A slot of padding is a history of its own."""
    positions: Tensor
    """How many later events each event's history has."""
    ages: Tensor | None = None
    """Seconds from each event to its history's request, for a model that reads times."""
    bounds: Tensor | None = None
    """int32: the first slot of each history and of each run of padding, and then the number of slots."""

    def causal_mask(self, head_size: int) -> Tensor | Spans:
        """`Spans` where flash attention can run, and otherwise `attention_bias`."""
        dtype = compute_dtype(self.starts.device)
        if self.bounds is not None and (spans := Spans(self.bounds, self.starts.shape[1])).fit(
            dtype, head_size
        ):
            return spans
        return self.attention_bias(dtype)

    def attention_bias(self, dtype: torch.dtype, causal: bool = True) -> Tensor:
        """`[rows, width, width]`: 0 where the key is of the query's history and, if `causal`, not later."""
        if not causal:
            return torch.where(self.starts[:, :, None] == self.starts[:, None, :], 0, -torch.inf).to(dtype)
        width = self.starts.shape[1]
        barred = torch.full((width, width), -torch.inf, dtype=dtype, device=self.starts.device)
        earlier_histories = barred.tril(-1).index_select(0, self.starts.flatten())
        return earlier_histories.view(-1, width, width).add_(barred.triu(1))


def ages_of(histories: Sequences, at: np.ndarray) -> np.ndarray:
    """Whole seconds from each event to the time `at` which its history is asked about."""
    return np.repeat(at // 1_000_000, histories.lengths) - histories.times // 1_000_000


class Packing:
    """A slot for each event of histories with the given lengths, none of them 0."""

    def __init__(self, lengths: np.ndarray, width: int, rows: int, firsts: np.ndarray) -> None:
        self.width, self.rows = width, rows
        self.lasts = firsts + lengths - 1
        """The slot of each history's last event. Slots count through the rows."""
        self._slots = np.repeat(self.lasts + 1 - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        self._bounds = np.zeros(rows * width + 1, dtype=bool)
        self._bounds[::width] = self._bounds[firsts] = self._bounds[self.lasts + 1] = True
        self._starts = np.tile(np.arange(self.width), (self.rows, 1))
        self._starts.ravel()[self._slots] = np.repeat(firsts % self.width, lengths)
        self._positions = self.arrange(np.repeat(self.lasts, lengths) - self._slots, 0)

    @classmethod
    def tight(cls, lengths: np.ndarray, width: int, least_rows: int = 0) -> Self:
        rows, firsts = _best_fit(lengths, width)
        return cls(lengths, width, max(rows, least_rows), firsts)

    @classmethod
    def of_histories(cls, lengths: np.ndarray, limit: int, least_rows: int = 0) -> Self:
        """In rows about as wide as the longest, which is not above `limit`."""
        return cls.tight(
            lengths, min(-(-int(lengths.max(initial=1)) // _WIDTH_STEP) * _WIDTH_STEP, limit), least_rows
        )

    def arrange(self, values: np.ndarray, padding: int) -> np.ndarray:
        """One value for each event, in the histories' order, as int64 `[rows, width]`."""
        arranged = np.full(self.rows * self.width, padding, dtype=np.int64)
        arranged[self._slots] = values
        return arranged.reshape(self.rows, self.width)

    def packed(self, rows: slice = slice(None), ages: np.ndarray | None = None) -> Packed:
        """`ages` have been arranged."""
        first, stop, _ = rows.indices(self.rows)
        bounds = np.flatnonzero(self._bounds[first * self.width : stop * self.width + 1]).astype(np.int32)
        return Packed(
            torch.from_numpy(self._starts[rows]),
            torch.from_numpy(self._positions[rows]),
            None if ages is None else torch.from_numpy(ages[rows]),
            torch.from_numpy(bounds),
        )


def _best_fit(lengths: np.ndarray, width: int) -> tuple[int, np.ndarray]:
    """Longest first, each into the fullest row that has room. Gives the rows used and the first slots."""
    order = np.argsort(-lengths, kind="stable")
    gaps: list[tuple[int, int]] = []  # Size and first slot of the rows' free ends, smallest first.
    rows, slots = 0, []
    for length in lengths[order].tolist():
        if (fit := bisect_left(gaps, (length, 0))) < len(gaps):
            room, slot = gaps.pop(fit)
        else:
            room, slot = width, rows * width
            rows += 1
        slots.append(slot)
        if room > length:
            insort(gaps, (room - length, slot + length))
    firsts = np.empty(len(lengths), dtype=np.int64)
    firsts[order] = slots
    return rows, firsts
