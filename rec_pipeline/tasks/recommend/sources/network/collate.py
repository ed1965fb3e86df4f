"""From a rank's share of a batch of histories to its training step."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from rec_pipeline.config.model import IdsAndFeatures
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.data.draws import uniform
from rec_pipeline.data.lanes import Position
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.stream import GlobalBatch
from rec_pipeline.tables.stored import ITEM_TABLE
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.sources.network.items import Descriptions, describe
from rec_pipeline.tasks.recommend.sources.network.model import NextItems
from rec_pipeline.tasks.recommend.sources.network.negatives import Negatives
from rec_pipeline.tasks.recommend.sources.network.packing import Packing, ages_of
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.training.batch import Batch, Step

_WINDOWS, _ID_DROPOUT = 1, 2
"""These keep apart the draws for different purposes."""


@dataclass(frozen=True)
class _Arranged:
    """Items are numbered as in the dataset. The arrays are `[rows, width]`."""

    packing: Packing
    inputs: np.ndarray
    targets: np.ndarray
    ages: np.ndarray | None
    candidates: np.ndarray
    log_q: float | np.ndarray

    def items(self, rows: slice = slice(None)) -> np.ndarray:
        """The distinct ones that these rows need, ascending."""
        used = np.concatenate([array[rows].ravel() for array in (self.inputs, self.targets)])
        ordered = np.sort(np.concatenate([used[used >= 0], self.candidates]))
        return ordered[np.diff(ordered, prepend=-1) > 0]  # `np.unique` hashes first, which is slower.


@dataclass(frozen=True)
class Collate:
    """Any ranks make the same batch together.

    So what is drawn for a user or an item is a hash of it, and all ranks draw the same negatives.
    """

    spec: NetworkSpec
    train: TrainSettings
    negatives: Negatives
    rank: int
    ranks: int
    features: ItemFeatures | None = None
    feature_rows: np.ndarray | None = None
    """For each item of the dataset."""

    def __call__(self, histories: Sequences, position: GlobalBatch[Sequences]) -> Step:
        batch = self._arrange(self._windows(histories, position), *self._draw_negatives(position))
        passes = self.train.accumulation
        bounds = np.arange(passes + 1) * batch.packing.rows // passes
        mine, targets = [slice(*pair) for pair in pairwise(bounds)], int((batch.targets >= 0).sum())
        if not self.spec.has_table:
            return Step({}, [self._part_without_table(batch, rows) for rows in mine], targets)
        ids = batch.items()
        items = self._describe(ids, self._with_row(ids, position)) if self.features else None
        parts = [self._part(batch, rows, ids, items) for rows in mine]
        return Step({ITEM_TABLE: torch.from_numpy(ids)}, parts, targets)

    def _windows(self, histories: Sequences, position: Position) -> Sequences:
        size = self.spec.model.length + 1
        if self.train.window == "random":
            draws = uniform([self.train.seed, position.epoch, _WINDOWS], histories.users)
            choices = np.maximum(histories.lengths - size, 0) + 1
            histories = histories.first(size + (draws * choices).astype(np.int64))
        return histories.last(size)

    def _draw_negatives(self, position: GlobalBatch[Sequences]) -> tuple[np.ndarray, float | np.ndarray]:
        targets = np.zeros(0, np.int64)
        if self.negatives.in_batch:
            assert position.common is not None
            windows = self._windows(position.common, position)
            targets = windows.last(windows.lengths - 1).items
        random = np.random.default_rng([self.train.seed, position.epoch, position.batch])
        return self.negatives.draw(targets, random)

    def _arrange(self, windows: Sequences, candidates: np.ndarray, log_q: float | np.ndarray) -> _Arranged:
        model, lengths = self.spec.model, windows.lengths - 1
        inputs, targets = windows.first(lengths), windows.last(lengths)
        # A row for every pass, if only of padding: no network has to take an empty input.
        packing = Packing.of_histories(lengths, model.length, self.train.accumulation)
        last_times = windows.times[windows.offsets[1:] - 1]
        return _Arranged(
            packing,
            packing.arrange(inputs.items, padding=candidates[0]),
            packing.arrange(targets.items, padding=-1),
            packing.arrange(ages_of(inputs, last_times), padding=0) if model.reads_times else None,
            candidates,
            log_q,
        )

    def _with_row(self, ids: np.ndarray, position: Position) -> np.ndarray:
        encoder = getattr(self.spec.model, "items", None)
        assert isinstance(encoder, IdsAndFeatures)
        seed = [self.train.seed, position.epoch, _ID_DROPOUT, position.batch]
        return uniform(seed, ids) >= encoder.id_dropout

    def _part_without_table(self, batch: _Arranged, rows: slice) -> Batch:
        """All ranks need the candidates, so they deal those out and pool their vectors."""
        pooled = batch.candidates[: len(batch.candidates) * (self.ranks > 1)]
        own = np.setdiff1d(batch.items(rows), pooled, assume_unique=True)
        pooled = np.pad(pooled, (0, -len(pooled) % self.ranks), "edge")
        dealt = pooled[self.rank :: self.ranks]
        items = self._describe(np.concatenate([dealt, own]), np.zeros(len(dealt) + len(own), dtype=bool))
        return self._part(batch, rows, np.concatenate([pooled, own]), items, len(dealt))

    def _describe(self, ids: np.ndarray, with_row: np.ndarray) -> Descriptions:
        assert self.features and self.feature_rows is not None
        return describe(self.spec, self.features, self.feature_rows[ids], with_row)

    def _part(
        self, batch: _Arranged, rows: slice, ids: np.ndarray, items: Descriptions | None, pooled: int = 0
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
