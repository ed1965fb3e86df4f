"""From a global batch of histories to one rank's training step."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from rec_pipeline.config.model import ModelSettings, SampledSoftmax
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.stream import Position
from rec_pipeline.tables.stored import ITEM_TABLE
from rec_pipeline.tasks.retrieval.model import NextItems
from rec_pipeline.tasks.retrieval.packing import Packing
from rec_pipeline.training.batch import Batch, Step


@dataclass(frozen=True)
class Collate:
    """Windows and negatives depend on the seed and the position alone, so any ranks make the same batch."""

    model: ModelSettings
    train: TrainSettings
    known: np.ndarray
    """The items that occur in training, ascending."""
    rank: int
    ranks: int

    def __call__(self, histories: Sequences, position: Position) -> Step:
        random = np.random.default_rng([self.train.seed, position.epoch, position.batch])
        windows = self._windows(histories, random)
        candidates = self._candidates(random)
        lengths = windows.lengths - 1
        packing = Packing(lengths, self.model.length)
        inputs = packing.arrange(windows.first(lengths).items, padding=candidates[0])
        targets = packing.arrange(windows.last(lengths).items, padding=-1)

        passes = self.train.accumulation
        bounds = np.arange(self.ranks * passes + 1) * packing.rows // (self.ranks * passes)
        mine = bounds[self.rank * passes : (self.rank + 1) * passes + 1]
        used = np.concatenate([inputs[mine[0] : mine[-1]], targets[mine[0] : mine[-1]]]).ravel()
        ids = np.unique(np.concatenate([used[used >= 0], candidates]))

        # Left unset where unused, so that a large catalogue costs nothing. The last entry serves -1.
        number_of = np.empty(self.known[-1] + 2, dtype=np.int64)
        number_of[ids], number_of[-1] = np.arange(len(ids)), -1
        clash_of = np.full(len(ids) + 1, len(candidates))
        clash_of[number_of[candidates]] = np.arange(len(candidates))

        corrected = isinstance(self.model.loss, SampledSoftmax) and self.model.loss.log_q
        log_q = math.log(len(candidates) / len(self.known)) if corrected else 0.0
        parts: list[Batch] = []
        for rows in map(slice, mine[:-1], mine[1:]):
            wanted = number_of[targets[rows].ravel()]
            arrays = (number_of[inputs[rows].ravel()], wanted, number_of[candidates], clash_of[wanted])
            parts.append(NextItems(packing.packed(rows), log_q, *map(torch.from_numpy, arrays)))
        return Step({ITEM_TABLE: torch.from_numpy(ids)}, parts, int(lengths.sum()))

    def _windows(self, histories: Sequences, random: np.random.Generator) -> Sequences:
        size = self.model.length + 1
        if self.train.window == "random":
            histories = histories.first(random.integers(size, np.maximum(histories.lengths, size) + 1))
        return histories.last(size)

    def _candidates(self, random: np.random.Generator) -> np.ndarray:
        loss = self.model.loss
        if isinstance(loss, SampledSoftmax) and loss.negatives < len(self.known):
            return random.choice(self.known, loss.negatives, replace=False, shuffle=False)
        return self.known
