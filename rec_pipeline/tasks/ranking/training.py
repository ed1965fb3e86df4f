"""Ranking as a task of the training loop."""

from collections.abc import Generator, Mapping
from functools import cached_property
from itertools import chain, islice, repeat

import numpy as np
import pyarrow as pa
import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from rec_pipeline.config.project import Project
from rec_pipeline.data.records.rows import Rows
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.stream import GlobalBatch
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.bags import POOLED
from rec_pipeline.tables.base import Tables
from rec_pipeline.tasks.ranking.features import FeatureEncoder
from rec_pipeline.tasks.ranking.metrics import Outcomes, measure, require_metric
from rec_pipeline.tasks.ranking.model import Impressions, RankerModel
from rec_pipeline.tasks.ranking.spec import RankerSpec
from rec_pipeline.tasks.ranking.statistics import labels_of, weights_of
from rec_pipeline.training.batch import Batch, Step
from rec_pipeline.training.ranks import gather
from rec_pipeline.training.records import RecordTraining


class RankerTraining(RecordTraining):
    def __init__(
        self,
        project: Project,
        spec: RankerSpec,
        training: Artifact,
        validation: Shards,
        features: Artifact | None,
        fabric: Fabric,
    ) -> None:
        super().__init__(project, training, validation, fabric)
        self._spec, self._encoder = spec, FeatureEncoder(spec, training, features)
        self._labels = list(spec.impressions.labels)
        self.tables = self._encoder.tables

    def model(self) -> RankerModel:
        return RankerModel(self._spec)

    def blocks(self, model: nn.Module) -> list[nn.Module]:
        assert isinstance(model, RankerModel)
        return list(model.trunk.blocks)

    def steps(self, start: int) -> Generator[Step, None, None]:
        return self._stream(start, self._encode, self._collate)

    def diagnose(self, outputs: tuple[Tensor, Impressions]) -> dict[str, float]:
        """Each label's mean probability divided by its share of positives, under the training weights."""
        logits, batch = outputs
        expected, seen = (
            (values * batch.weights).sum(0).tolist() for values in (logits.sigmoid(), batch.labels)
        )
        pairs = zip(self._labels, expected, seen, strict=True)
        return {f"calibration/{label}": ours / theirs for label, ours, theirs in pairs if theirs}

    @torch.no_grad()
    def validate(self, weights: Mapping[str, Tensor], tables: Tables) -> dict[str, float]:
        """Every row's probabilities are gathered, so the metrics are exact on any number of ranks."""
        fabric, groups, mine = self._fabric, self._validation.groups, {}
        model, size = RankerModel.restored(self._spec, weights, fabric.device), groups[0].rows
        # Sharded tables need all ranks to ask equally often, and for equally many rows.
        share = self._validation.scan(fabric.global_rank, fabric.world_size)
        filler = repeat((None, self._validation.read(groups[-1])))
        for group, fields in islice(chain(share, filler), -(-len(groups) // fabric.world_size)):
            rows = self._encoder.encode(fields).take(np.arange(size) % len(fields))
            bags = Step(tables.prepare(self._encoder.bags(rows)), [], 0).to(fabric.device).lookups
            pooled = tables.lookup(bags, {}).rows[POOLED] if bags else None
            probabilities = model.probabilities(self._encoder.inputs(rows).to(fabric.device), pooled)
            if group is not None:
                own = probabilities[: len(fields)].cpu().numpy()
                mine[group] = labels_of(fields, self._labels), own, weights_of(fields)
        everyone = {group: own for theirs in gather(mine) for group, own in theirs.items()}
        columns = zip(*(everyone[group] for group in range(len(groups))), strict=True)
        metrics = measure(Outcomes(self._labels, *map(np.concatenate, columns)))
        for metric in (self._project.train.early_stopping.metric, "rce"):
            require_metric(metrics, metric, "validation")
        return metrics

    def _encode(self, fields: pa.Table) -> Rows:
        declared, rows = self._spec.impressions, self._encoder.encode(fields)
        labels = labels_of(fields, self._labels)
        # A row with any positive is always kept, so its negatives count only as often as the others are.
        negatives = np.where(labels.any(1, keepdims=True), declared.negative_rate, 1)
        positives = [label.positive_weight for label in declared.labels.values()]
        weights = np.where(labels, positives, negatives) * weights_of(fields)[:, None]
        outcomes = {"labels": labels.astype(np.float32), "weights": weights.astype(np.float32)}
        return Rows(rows.arrays | outcomes, rows.lists)

    @cached_property
    def _filler(self) -> Rows:
        return self._encode(self._train.read(self._train.groups[0])[:1])

    def _collate(self, rows: Rows, whole: GlobalBatch[Rows]) -> Step:
        """Pads with rows of weight 0, so that all ranks' micro-batches have the same size."""
        count, passes = len(rows), self._project.train.accumulation
        size = -(-whole.size // (self._fabric.world_size * passes))
        numbers = np.arange(size * passes)
        if count < len(numbers):
            rows = (rows if count else self._filler).take(numbers % max(count, 1))
        inputs, labels = self._encoder.inputs(rows), torch.from_numpy(rows["labels"])
        weights = torch.from_numpy(rows["weights"] * (numbers < count)[:, None])
        shares = [slice(start, start + size) for start in range(0, len(rows), size)]
        parts: list[Batch] = [Impressions(inputs.rows(own), own, labels[own], weights[own]) for own in shares]
        return Step(self._encoder.bags(rows), parts, count)
