"""From a rank's share of a batch of histories to its training step."""

from dataclasses import dataclass, replace
from itertools import pairwise, starmap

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
from rec_pipeline.tasks.recommend.sources.network.packing import Packed, Packing, ages_of
from rec_pipeline.tasks.recommend.sources.network.period.head import PeriodTargets
from rec_pipeline.tasks.recommend.sources.network.period.sampling import PeriodSampler
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.tasks.recommend.sources.pairs import distinct
from rec_pipeline.training.batch import Batch, Step

_WINDOWS, _ID_DROPOUT, _QUERIES = 1, 2, 3
"""These keep apart the draws for different purposes."""


@dataclass(frozen=True)
class _Pass:
    """Some rows of the packed batch. Items are numbered as in the dataset."""

    packed: Packed
    inputs: np.ndarray
    targets: np.ndarray
    candidates: np.ndarray
    log_q: float | np.ndarray
    period: PeriodTargets | None

    @property
    def items(self) -> np.ndarray:
        """Those that it needs, with repeats."""
        asked = [self.period.items.numpy(), self.period.negatives.numpy()] if self.period else []
        return np.concatenate([self.inputs, self.targets[self.targets >= 0], self.candidates, *asked])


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
    periods: PeriodSampler | None = None

    def __call__(self, histories: Sequences, position: GlobalBatch[Sequences]) -> Step:
        passes = self._passes(histories, position)
        targets = sum(int((one.targets >= 0).sum()) for one in passes)
        if not self.spec.has_table:
            return Step({}, [self._part_without_table(one) for one in passes], targets)
        ids = distinct(np.concatenate([one.items for one in passes]))
        items = self._describe(ids, self._with_row(ids, position)) if self.features else None
        parts = [self._part(one, ids, items) for one in passes]
        return Step({ITEM_TABLE: torch.from_numpy(ids)}, parts, targets)

    def _window_starts(self, histories: Sequences, position: Position) -> np.ndarray:
        latest = np.maximum(histories.lengths - self.spec.model.length - 1, 0)
        if self.train.window == "latest":
            return latest
        draws = uniform([self.train.seed, position.epoch, _WINDOWS], histories.users)
        return (draws * (latest + 1)).astype(np.int64)

    def _next_items(self, histories: Sequences, starts: np.ndarray) -> Sequences:
        return histories.spans(np.arange(len(histories)), starts + 1, starts + 1 + self.spec.model.length)

    def _draw_negatives(
        self, position: GlobalBatch[Sequences], random: np.random.Generator
    ) -> tuple[np.ndarray, float | np.ndarray]:
        targets = np.zeros(0, np.int64)
        if self.negatives.in_batch:
            assert position.common is not None
            targets = self._next_items(position.common, self._window_starts(position.common, position)).items
        return self.negatives.draw(targets, random)

    def _passes(self, histories: Sequences, position: GlobalBatch[Sequences]) -> list[_Pass]:
        model, passes = self.spec.model, self.train.accumulation
        random = np.random.default_rng([self.train.seed, position.epoch, position.batch])
        candidates, log_q = self._draw_negatives(position, random)
        starts = self._window_starts(histories, position)
        following = self._next_items(histories, starts)
        windows = histories.spans(np.arange(len(histories)), starts, starts + following.lengths)
        # A row for every pass, if only of padding: no network has to take an empty input.
        packing = Packing.of_histories(windows.lengths, model.length, passes)
        inputs, targets = packing.arrange(windows.items, candidates[0]), packing.arrange(following.items, -1)
        last_times = following.times[following.offsets[1:] - 1]
        ages = packing.arrange(ages_of(windows, last_times), padding=0) if model.reads_times else None
        bounds = np.arange(passes + 1) * packing.rows // passes
        periods: list[PeriodTargets] | list[None] = [None] * passes
        if self.periods:
            seed = [self.train.seed, position.epoch, _QUERIES]
            queries = self.periods.queries(histories, starts, windows.lengths, seed)
            slots = (packing.lasts + 1 - windows.lengths - starts)[queries.rows] + queries.places
            periods = self.periods.targets(histories, queries, slots, bounds * packing.width, random)
        return [
            _Pass(
                packing.packed(rows, ages),
                inputs[rows].ravel(),
                targets[rows].ravel(),
                candidates,
                log_q,
                own,
            )
            for rows, own in zip(starmap(slice, pairwise(bounds)), periods, strict=True)
        ]

    def _with_row(self, ids: np.ndarray, position: Position) -> np.ndarray:
        encoder = getattr(self.spec.model, "items", None)
        assert isinstance(encoder, IdsAndFeatures)
        seed = [self.train.seed, position.epoch, _ID_DROPOUT, position.batch]
        return uniform(seed, ids) >= encoder.id_dropout

    def _part_without_table(self, batch: _Pass) -> Batch:
        """All ranks need the candidates, so they deal those out and pool their vectors."""
        pooled = batch.candidates[: len(batch.candidates) * (self.ranks > 1)]
        own = np.setdiff1d(distinct(batch.items), pooled, assume_unique=True)
        pooled = np.pad(pooled, (0, -len(pooled) % self.ranks), "edge")
        dealt = pooled[self.rank :: self.ranks]
        items = self._describe(np.concatenate([dealt, own]), np.zeros(len(dealt) + len(own), dtype=bool))
        return self._part(batch, np.concatenate([pooled, own]), items, len(dealt))

    def _describe(self, ids: np.ndarray, with_row: np.ndarray) -> Descriptions:
        assert self.features and self.feature_rows is not None
        return describe(self.spec, self.features, self.feature_rows[ids], with_row)

    def _part(self, batch: _Pass, ids: np.ndarray, items: Descriptions | None, pooled: int = 0) -> Batch:
        # Left unset where unused, so that a large catalogue costs nothing. The last entry serves -1.
        number_of = np.empty(self.negatives.known[-1] + 2, dtype=np.int64)
        number_of[ids], number_of[-1] = np.arange(len(ids)), -1
        candidates, targets = number_of[batch.candidates], number_of[batch.targets]
        clash_of = np.full(len(ids) + 1, len(candidates))
        clash_of[candidates] = np.arange(len(candidates))
        if period := batch.period:
            numbers = torch.from_numpy(number_of)
            period = replace(period, items=numbers[period.items], negatives=numbers[period.negatives])
        return NextItems(
            packed=batch.packed,
            inputs=torch.from_numpy(number_of[batch.inputs]),
            targets=torch.from_numpy(targets),
            candidates=torch.from_numpy(candidates),
            clashes=torch.from_numpy(clash_of[targets]),
            log_q=torch.from_numpy(batch.log_q) if isinstance(batch.log_q, np.ndarray) else batch.log_q,
            catalogue=len(self.negatives.known),
            items=items,
            pooled=pooled,
            period=period,
        )
