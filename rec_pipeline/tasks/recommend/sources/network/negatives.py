"""The items that a batch's targets compete with."""

import math

import numpy as np

from rec_pipeline.config.losses import FullSoftmax, Loss, SampledSoftmax


class Negatives:
    def __init__(self, loss: Loss, counts: np.ndarray) -> None:
        """`counts` has each item's training events. An item without any is never drawn."""
        self._loss = loss
        self.known = np.flatnonzero(counts)
        self._sampling = loss.sampling if isinstance(loss, SampledSoftmax) else "uniform"
        self.in_batch = self._sampling == "in_batch"
        """Whether `draw` reads its `targets`."""
        if self._sampling != "uniform":
            self._counts, self._ends = counts, counts.cumsum()

    def draw(self, targets: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, float | np.ndarray]:
        """Distinct items, and the `LossInputs.log_q` that corrects for drawing them."""
        loss, known = self._loss, self.known
        if isinstance(loss, FullSoftmax) or (self._sampling == "uniform" and loss.negatives >= len(known)):
            return known, 0.0
        corrected = isinstance(loss, SampledSoftmax) and loss.log_q
        if self._sampling == "uniform":
            items = random.choice(known, loss.negatives, replace=False, shuffle=False)
            return items, math.log(len(items) / len(known)) if corrected else 0.0
        if self._sampling == "popularity":
            drawn = self._ends.searchsorted(
                random.integers(self._ends[-1], size=loss.negatives), side="right"
            )
        else:
            drawn = random.choice(targets, min(loss.negatives, len(targets)), replace=False)
        items = np.unique(drawn).astype(np.int64)
        # An item's chance to be drawn at least once, going by its share of all events.
        chances = 1 - (1 - self._counts[items] / self._ends[-1]) ** len(drawn)
        return items, np.log(chances).astype(np.float32) if corrected else 0.0
