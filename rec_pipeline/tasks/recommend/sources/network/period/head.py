"""The logit of an item in the coming period, and the loss that trains it.

It is the sum of a prior from the item's popularity, one from the user's own events on it, and an affinity:
the product of the item's vector with a projection of the query. That learns only what counting leaves.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rec_pipeline.tasks.recommend.sources.network.period.features import (
    ITEM_FEATURES,
    LOG_SCALE,
    OWN_FEATURES,
    THIS_WEEK,
)
from rec_pipeline.training.batch import Batch

_HIDDEN = 32
_PRIOR_GAIN = 8
"""Multiplies a prior, which Adam then learns so much faster: a small log has few steps."""


@dataclass
class PeriodTargets(Batch):
    """Queries, each with the items that its user had in the following period.

    A query's targets, own items and hottest items are its `p` pairs. `m` shared negatives stand for the rest.
    """

    slots: Tensor
    """int64 `[queries]`: those of the histories' last events."""
    rows: Tensor
    """int64 `[p]`: the pair's query."""
    items: Tensor
    """int64 `[p]`."""
    features: Tensor
    """`[p, ITEM_FEATURES]`."""
    weights: Tensor
    """`[p]`: above 0 for a target."""
    own: Tensor
    """int64: the places of the pairs that the user has had."""
    own_features: Tensor
    negatives: Tensor
    """int64 `[m]`."""
    cuts: Tensor
    """int64 `[queries]`, into the next."""
    negative_features: Tensor
    """`[cuts, m, ITEM_FEATURES]`."""
    corrections: Tensor
    """`[queries, m]`: minus the logarithm of the chance to be drawn, or -inf to leave the negative out."""


class PeriodHead(nn.Module):
    """Untrained, it orders the items by this week's popularity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = _zeroed(nn.Linear(width, width, bias=False))
        self.popularity, self.own = _prior(ITEM_FEATURES), _prior(ITEM_FEATURES + OWN_FEATURES)

    def popularity_prior(self, features: Tensor) -> Tensor:
        return LOG_SCALE * features[..., THIS_WEEK] + _PRIOR_GAIN * self.popularity(features)[..., 0]

    def own_prior(self, features: Tensor, own_features: Tensor) -> Tensor:
        return _PRIOR_GAIN * self.own(torch.cat([features, own_features], 1))[:, 0]

    def forward(self, states: Tensor, vectors: Tensor, batch: PeriodTargets) -> Tensor:
        """The loss of the priors alone, plus that of the affinities on top. `states` has every slot's query.

        So the priors are right without the affinities, and validation can give those any weight.
        """
        with torch.autocast(states.device.type, enabled=False):
            own = self.own_prior(batch.features[batch.own], batch.own_features)
            paired = self.popularity_prior(batch.features).index_add(0, batch.own, own)
            shared = self.popularity_prior(batch.negative_features).index_select(0, batch.cuts)
            shared = shared + batch.corrections
            queries = self.projection(states.index_select(0, batch.slots).float())
            with_pairs = (queries.index_select(0, batch.rows) * vectors.index_select(0, batch.items)).sum(1)
            with_negatives = queries @ vectors.index_select(0, batch.negatives).T
            return _cross_entropy(paired, shared, batch) + _cross_entropy(
                paired.detach() + with_pairs,
                shared.detach() + with_negatives,
                batch,
            )


def _cross_entropy(paired: Tensor, shared: Tensor, batch: PeriodTargets) -> Tensor:
    """The weighted sum over the targets, from the logits of the pairs and of the negatives."""
    top = shared.detach().amax(1).scatter_reduce(0, batch.rows, paired.detach(), "amax")
    paired = paired - top[batch.rows]
    totals = (shared - top[:, None]).exp().sum(1).index_add(0, batch.rows, paired.exp())
    return (batch.weights * (totals.log().index_select(0, batch.rows) - paired)).sum()


def _prior(features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(features, _HIDDEN), nn.SiLU(), _zeroed(nn.Linear(_HIDDEN, 1, bias=False)))


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    return layer
