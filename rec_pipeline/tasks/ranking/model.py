"""A ranker: a trunk over all features, a tower for each label, and the loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rec_pipeline.tables.bags import POOLED
from rec_pipeline.tables.base import Lookup
from rec_pipeline.tasks.ranking.features import Inputs
from rec_pipeline.tasks.ranking.spec import RankerSpec
from rec_pipeline.tasks.ranking.trunks import TRUNKS, Sizes, perceptron
from rec_pipeline.training.batch import Batch
from rec_pipeline.training.layers import restore


@dataclass
class Impressions(Batch):
    inputs: Inputs
    among: slice
    """These impressions' rows in the step's lookup."""
    labels: Tensor
    """fp32 `[n, labels]`."""
    weights: Tensor
    """fp32 `[n, labels]`: the weight of each loss term, which is 0 for padding."""


class RankerModel(nn.Module):
    def __init__(self, spec: RankerSpec) -> None:
        super().__init__()
        declared, self._corrections = spec.impressions, spec.corrections
        settings: Any = spec.model
        vectors = [vector.size or spec.vector_sizes[name] for name, vector in declared.vectors.items()]
        self._sizes = Sizes(len(declared.dense), len(declared.categorical), settings.width, vectors)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in vectors)
        self.trunk = TRUNKS[settings.kind](settings, self._sizes)
        tower = [self.trunk.size, *settings.tower]
        self.towers = nn.ModuleList(
            perceptron(tower, settings.dropout).append(nn.Linear(tower[-1], 1)) for _ in declared.labels
        )

    @classmethod
    def restored(cls, spec: RankerSpec, weights: Mapping[str, Tensor], device: torch.device) -> Self:
        return restore(lambda: cls(spec), weights, device)

    def logits(self, inputs: Inputs, pooled: Tensor | None) -> Tensor:
        """fp32 `[n, labels]`, without the correction for down-sampling and weights."""
        dense = inputs.dense
        if pooled is None:
            pooled = dense.new_zeros(dense.shape[0], 0, self._sizes.width)
        states = self.trunk(
            dense, pooled, [norm(own) for norm, own in zip(self.norms, inputs.vectors, strict=True)]
        )
        return torch.cat([tower(states) for tower in self.towers], 1).float()

    def probabilities(self, inputs: Inputs, pooled: Tensor | None) -> Tensor:
        """Calibrated: as if no negative had been dropped and no positive weighted."""
        logits = self.logits(inputs, pooled)
        return (logits + logits.new_tensor(self._corrections)).sigmoid()

    def forward(self, batch: Impressions, lookup: Lookup) -> tuple[Tensor, tuple[Tensor, Impressions]]:
        logits = self.logits(batch.inputs, lookup.rows[POOLED][batch.among] if lookup.rows else None)
        losses = binary_cross_entropy_with_logits(logits, batch.labels, batch.weights, reduction="sum")
        return losses / len(self.towers), (logits.detach(), batch)
