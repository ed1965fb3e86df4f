"""From a global batch of histories to one rank's training step."""

from dataclasses import dataclass

import numpy as np
import torch

from rec_pipeline.config.model import IdsAndFeatures
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.stream import Position
from rec_pipeline.tables.stored import ITEM_TABLE
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.sources.network.items import Descriptions, describe
from rec_pipeline.tasks.recommend.sources.network.model import NextItems
from rec_pipeline.tasks.recommend.sources.network.negatives import Negatives
from rec_pipeline.tasks.recommend.sources.network.packing import Packing, ages_of
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.training.batch import Batch, Step


@dataclass(frozen=True)
class _GlobalBatch:
    """Items are numbered as in the dataset. The arrays are `[rows, width]`."""

    packing: Packing
    inputs: np.ndarray
    targets: np.ndarray
    ages: np.ndarray | None
    candidates: np.ndarray
    log_q: float | np.ndarray

    def items(self, shares: list[slice]) -> np.ndarray:
        """The distinct ones that these rows need, ascending."""
        used = np.concatenate(
            [array[rows].ravel() for rows in shares for array in (self.inputs, self.targets)]
        )
        ordered = np.sort(np.concatenate([used[used >= 0], self.candidates]))
        return ordered[np.diff(ordered, prepend=-1) > 0]  # `np.unique` hashes first, which is slower.


@dataclass(frozen=True)
class Collate:
    """Windows and negatives depend on the seed and the position alone, so any ranks make the same batch."""

    spec: NetworkSpec
    train: TrainSettings
    negatives: Negatives
    rank: int
    ranks: int
    features: ItemFeatures | None = None
    feature_rows: np.ndarray | None = None
    """For each item of the dataset."""

    def __call__(self, histories: Sequences, position: Position) -> Step:
        random = np.random.default_rng([self.train.seed, position.epoch, position.batch])
        batch, passes = self._global_batch(self._windows(histories, random), random), self.train.accumulation
        bounds = np.arange(self.ranks * passes + 1) * batch.packing.rows // (self.ranks * passes)
        shares = list(map(slice, bounds[:-1], bounds[1:]))
        mine, targets = shares[self.rank * passes : (self.rank + 1) * passes], int((batch.targets >= 0).sum())
        if self.spec.has_table:
            ids = batch.items(mine)
            items = self._describe(ids, self._with_row(ids, random)) if self.features else None
            parts = [self._part(batch, rows, ids, items, pooled=False) for rows in mine]
            return Step({ITEM_TABLE: torch.from_numpy(ids)}, parts, targets)

        parts = []
        for number, rows in enumerate(mine):  # The ranks deal out the items of all their rows, and pool them.
            ids = batch.items(shares[number::passes])
            dealt = np.pad(ids, (0, -len(ids) % self.ranks), "edge")[self.rank :: self.ranks]
            items = self._describe(dealt, np.zeros(len(dealt), dtype=bool))
            parts.append(self._part(batch, rows, ids, items, pooled=self.ranks > 1))
        return Step({}, parts, targets)

    def _windows(self, histories: Sequences, random: np.random.Generator) -> Sequences:
        size = self.spec.model.length + 1
        if self.train.window == "random":
            histories = histories.first(random.integers(size, np.maximum(histories.lengths, size) + 1))
        return histories.last(size)

    def _global_batch(self, windows: Sequences, random: np.random.Generator) -> _GlobalBatch:
        model, lengths = self.spec.model, windows.lengths - 1
        inputs, targets = windows.first(lengths), windows.last(lengths)
        candidates, log_q = self.negatives.draw(targets.items, random)
        # A row for every pass of every rank, if only of padding: no network has to take an empty input.
        packing = Packing.of_histories(lengths, model.length, self.ranks * self.train.accumulation)
        last_times = windows.times[windows.offsets[1:] - 1]
        return _GlobalBatch(
            packing,
            packing.arrange(inputs.items, padding=candidates[0]),
            packing.arrange(targets.items, padding=-1),
            packing.arrange(ages_of(inputs, last_times), padding=0) if model.reads_times else None,
            candidates,
            log_q,
        )

    def _with_row(self, ids: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Drawn by a hash, so that all ranks agree on an item whichever others they have."""
        encoder = getattr(self.spec.model, "items", None)
        assert isinstance(encoder, IdsAndFeatures)
        factor, offset = random.integers(2**64, size=2, dtype=np.uint64)
        return (ids.astype(np.uint64) * factor + offset) / 2.0**64 >= encoder.id_dropout

    def _describe(self, ids: np.ndarray, with_row: np.ndarray) -> Descriptions:
        assert self.features and self.feature_rows is not None
        return describe(self.spec, self.features, self.feature_rows[ids], with_row)

    def _part(
        self, batch: _GlobalBatch, rows: slice, ids: np.ndarray, items: Descriptions | None, pooled: bool
    ) -> Batch:
        # Left unset where unused, so that a large catalogue costs nothing. The last entry serves -1.
        number_of = np.empty(self.negatives.known[-1] + 2, dtype=np.int64)
        number_of[ids], number_of[-1] = np.arange(len(ids)), -1
        candidates, targets = number_of[batch.candidates], number_of[batch.targets[rows].ravel()]
        clash_of = np.full(len(ids) + 1, len(candidates))
        clash_of[candidates] = np.arange(len(candidates))
        return NextItems(
            packed=batch.packing.packed(rows, batch.ages),
            inputs=torch.from_numpy(number_of[batch.inputs[rows].ravel()]),
            targets=torch.from_numpy(targets),
            candidates=torch.from_numpy(candidates),
            clashes=torch.from_numpy(clash_of[targets]),
            log_q=torch.from_numpy(batch.log_q) if isinstance(batch.log_q, np.ndarray) else batch.log_q,
            catalogue=len(self.negatives.known),
            items=items,
            pooled=pooled,
        )
