"""The sequence network as a task of the training loop."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from rec_pipeline.config.project import Project
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.lanes import Position
from rec_pipeline.data.sequences import as_of_time
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.stream import BatchStream, load
from rec_pipeline.errors import InputError
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.base import Tables
from rec_pipeline.tables.stored import ITEM_TABLE
from rec_pipeline.tasks.recommend.dataset.held_out import HeldOut
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.policy import Policy
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.network.collate import Collate
from rec_pipeline.tasks.recommend.sources.network.inventory import Inventory
from rec_pipeline.tasks.recommend.sources.network.items import ItemEncoder
from rec_pipeline.tasks.recommend.sources.network.model import RetrievalModel
from rec_pipeline.tasks.recommend.sources.network.negatives import Negatives
from rec_pipeline.tasks.recommend.sources.network.period.popularity import Popularity
from rec_pipeline.tasks.recommend.sources.network.period.sampling import PeriodSampler
from rec_pipeline.tasks.recommend.sources.network.period.source import PeriodSource
from rec_pipeline.tasks.recommend.sources.network.retriever import Retriever
from rec_pipeline.tasks.recommend.sources.network.source import NetworkSource
from rec_pipeline.tasks.recommend.sources.network.spec import AFFINITY_WEIGHT, NetworkSpec, item_tables
from rec_pipeline.training.batch import Step
from rec_pipeline.training.diagnostics import diagnose
from rec_pipeline.training.losses import LossInputs
from rec_pipeline.training.pooling import pool_rows

_WEIGHTS = [0.0, 0.3, 0.7]
"""The affinities have fitted the training periods, so on later ones they deserve less than 1."""
_MIN_GAIN, _MIN_GAIN_IN_A_BLEND = 0.01, 0.05
"""The priors hardly overfit, so their score creeps up by chance long after they are learned. A blend passes
on only a small part of its network's gain."""
_ROUND_GROUPS = 16
"""A rank scores so many row groups, or up to 32,000 users, in one pass over the table."""
_UNITS = 2**36
"""Metrics are summed as whole multiples of one over this, so the sum does not depend on the ranks."""


class NetworkTraining:
    def __init__(
        self,
        project: Project,
        spec: NetworkSpec,
        training: Artifact,
        validation: Shards,
        features: ItemFeatures | None,
        fabric: Fabric,
        affinity_weight: float | None = None,
    ) -> None:
        """`training` is a dataset, or an increment of the one that `validation` is a part of.

        Validation chooses the weight of a period head's affinities, unless it is given.
        """
        self._weights = (_WEIGHTS if affinity_weight is None else [affinity_weight]) if spec.period else []
        self._project, self._spec, self._features, self._fabric = project, spec, features, fabric
        self._train, self._validation = Shards(training, "train"), validation
        items = read_parquet(training, "items.parquet", ["item_id", "train_events"])
        self._item_ids, self._counts = items["item_id"], items["train_events"].to_numpy()
        self._inventory = Inventory(spec, self._item_ids, self._counts > 0, features)
        self.tables = item_tables(spec, len(self._counts))
        self._facts = SequenceDatasetFacts.of(validation.artifact)
        self._rules = ItemRules(self._facts.filters_seen(project.recommend.filter_seen))
        self._popularity = Popularity.of(validation.artifact, len(self._counts)) if spec.period else None
        self.min_gain = 0.0
        if spec.period and (periods := self._facts.periods):
            self.min_gain = _MIN_GAIN if periods.short_validation else _MIN_GAIN_IN_A_BLEND
        self.steps_per_epoch = -(-self._train.rows // project.train.batch_size)

    def model(self) -> RetrievalModel:
        return RetrievalModel(self._spec)

    def row_ids(self, table: str) -> pa.ChunkedArray:
        return self._item_ids

    def blocks(self, model: nn.Module) -> list[nn.Module]:
        assert isinstance(model, RetrievalModel)
        return model.blocks

    def steps(self, start: int) -> Generator[Step, None, None]:
        train, fabric, features = self._project.train, self._fabric, self._features
        collate = Collate(
            self._spec,
            train,
            Negatives(self._spec.model.loss, self._counts),
            fabric.global_rank,
            fabric.world_size,
            features,
            features.rows_of(self._item_ids) if features else None,
            self._sampler(),
        )
        position = Position(*divmod(start, self.steps_per_epoch))
        stream = BatchStream(
            self._train,
            train.batch_size,
            train.seed,
            collate,
            position,
            train.epochs,
            rank=fabric.global_rank,
            ranks=fabric.world_size,
            cost=lambda rows: rows.lengths,
            with_common=collate.negatives.in_batch,
        )
        with closing(
            load(stream, self._project.compute.loader_workers, fabric.device.type == "cuda")
        ) as steps:
            yield from (step for _, step in steps)

    def diagnose(self, outputs: LossInputs) -> dict[str, float]:
        return diagnose(outputs)

    def validate(self, weights: Mapping[str, Tensor], tables: Tables) -> dict[str, float]:
        device = self._fabric.device
        model = RetrievalModel.restored(self._spec, weights, device)
        retriever = Retriever(model, self._vectors(model.items, tables), len(self._inventory), device)
        names = list(dict.fromkeys([self._project.train.early_stopping.metric, "ndcg@10", "recall@10"]))
        k = max(int(name.partition("@")[2]) for name in names) if self._facts.periods else 0
        items = np.arange(len(self._counts))
        sums = np.zeros((len(self._weights) or 1, len(names) + 1), dtype=np.int64)
        for table in self._validation_rounds():
            for rows, rankings in self._lists(retriever, table, k):
                for total, found in zip(sums, rankings if rows else (), strict=False):
                    values = [*map(rows.ranks_in(found, items).per_list, names), np.ones(len(rows))]
                    total += np.rint(np.stack(values) * _UNITS).astype(np.int64).sum(1)
        totals = self._fabric.strategy.all_reduce(torch.from_numpy(sums).to(device), reduce_op="sum").double()
        if not totals[0, -1]:
            raise InputError(
                "Every validation target is a repeat, which recommend.filter_seen=true leaves out."
            )
        best = int(totals[:, 0].argmax())
        metrics = dict(zip(names, (totals[best, :-1] / totals[best, -1]).tolist(), strict=True))
        return metrics | ({AFFINITY_WEIGHT: self._weights[best]} if self._weights else {})

    def _sampler(self) -> PeriodSampler | None:
        if not (self._popularity and (periods := self._facts.periods)):
            return None
        return PeriodSampler(
            self._popularity, periods, self._counts, self._rules.filter_seen, bool(self._features)
        )

    def _lists(
        self, retriever: Retriever, table: pa.Table, k: int
    ) -> Iterator[tuple[HeldOut, list[Ranking]]]:
        """Some rows, with lists at each weight. Every rank asks for vectors equally often, rows or not."""
        facts, rules = self._facts, self._rules
        if not ((popularity := self._popularity) and (periods := facts.periods)):
            rows = HeldOut.of(table, rules.filter_seen)
            at, _ = rows.request_times(as_of_time(facts.last_day), self._project.evaluation.request_time)
            policy = Policy(self._item_ids.combine_chunks(), NetworkSource(retriever, self._number_of))
            yield rows, [policy.recommend(rows.histories, at, k, rules, targets=None if k else rows.targets)]
            return
        is_test = self._validation.part == "test"
        for cut in facts.cuts("test") if is_test else facts.cuts("validation")[: periods.stopping_periods]:
            rows = HeldOut.of(table.filter(table["cut"].to_numpy() == cut), rules.filter_seen)
            features = popularity.features[popularity.cuts.index(cut)]
            source = PeriodSource(
                retriever, self._number_of, features, periods.horizon_days, periods.target_types
            )
            yield rows, source.at_weights(Query(rows.histories, rows.times, rules), k, self._weights)

    def _vectors(self, encoder: ItemEncoder, tables: Tables) -> Callable[[Tensor], Tensor]:
        """A table is read a tile at a time, so that no rank has to hold it. A tower's work is shared out."""
        inventory, device, ranks = self._inventory, self._fabric.device, self._fabric.world_size

        trained = torch.from_numpy(inventory.trained).to(device)

        def from_table(items: Tensor) -> Tensor:
            rows = tables.read(ITEM_TABLE, trained[items.clamp_max(len(trained) - 1)])
            if not self._features:
                return encoder(rows, None)
            return inventory.vectors(encoder, items.cpu().numpy(), rows, device)  # Features stay on the host.

        if self.tables:
            return from_table
        dealt = np.arange(self._fabric.global_rank, len(inventory) + -len(inventory) % ranks, ranks)
        return partial(
            pool_rows(inventory.vectors(encoder, dealt % len(inventory), None, device)).index_select, 0
        )

    @cached_property
    def _number_of(self) -> np.ndarray:
        """Each item of the dataset's number in the inventory, or -1."""
        return numbers_in(self._item_ids, self._inventory.ids)

    def _validation_rounds(self) -> Iterator[pa.Table]:
        """Equally many on every rank, the last perhaps empty: reading a sharded table takes them all."""
        shards, rank, ranks = self._validation, self._fabric.global_rank, self._fabric.world_size
        for first in range(0, len(shards.groups), _ROUND_GROUPS * ranks):
            groups = shards.groups[first + rank : first + _ROUND_GROUPS * ranks : ranks]
            yield pa.concat_tables(shards.read_each(groups)) if groups else shards.read(shards.groups[0])[:0]
