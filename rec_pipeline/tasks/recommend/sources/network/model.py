"""A retrieval model: an item encoder, a sequence encoder over its vectors, and a loss."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from rec_pipeline.config.losses import Cosine, GeneralizedBce
from rec_pipeline.config.model import PluginSettings
from rec_pipeline.tables.base import Lookup
from rec_pipeline.tables.stored import ITEM_TABLE
from rec_pipeline.tasks.recommend.sources.network.hstu import HSTU
from rec_pipeline.tasks.recommend.sources.network.items import Descriptions, ItemEncoder
from rec_pipeline.tasks.recommend.sources.network.packing import Packed
from rec_pipeline.tasks.recommend.sources.network.period.head import PeriodHead, PeriodTargets
from rec_pipeline.tasks.recommend.sources.network.plugin import build_encoder, restoring
from rec_pipeline.tasks.recommend.sources.network.sasrec import SASRec
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.training.batch import Batch
from rec_pipeline.training.layers import restore
from rec_pipeline.training.losses import LossInputs, gbce_loss, softmax_loss
from rec_pipeline.training.pooling import pool_rows

_FIRST_SCALE, _LARGEST_SCALE = 1 / 0.07, 100


def _user_tower(spec: Any, pretrained: bool) -> nn.Module:
    from rec_pipeline.tasks.recommend.sources.network.hllm import (
        UserTower,  # Importing transformers takes seconds.
    )

    return UserTower(spec.model, spec.user_tower, pretrained, spec.precision)


ENCODERS: dict[str, Callable[[Any, bool], nn.Module]] = {
    "sasrec": lambda spec, _: SASRec(spec.model),
    "hstu": lambda spec, _: HSTU(spec.model),
    "hllm": _user_tower,
    "plugin": lambda spec, _: build_encoder(spec.model),
}
"""By `model.kind`. An encoder has `blocks`, and is called as `SASRec` is."""


@dataclass
class NextItems(Batch):
    """Histories whose every event predicts the next. Items are numbered as in the step's lookup, or pool."""

    packed: Packed
    inputs: Tensor
    """int64 `[slots]`."""
    targets: Tensor
    """int64 `[slots]`, -1 at padding."""
    candidates: Tensor
    """int64 `[m]`: what the targets compete with."""
    clashes: Tensor
    """int64 `[slots]`: see `LossInputs.clashes`."""
    log_q: float | Tensor
    """See `LossInputs.log_q`."""
    catalogue: int
    """How many items the candidates are drawn from."""
    items: Descriptions | None
    pooled: int
    """So many of `items`, from the first, are this rank's share of the candidates. See `pool_rows`."""
    period: PeriodTargets | None


class QueryModel(nn.Module):
    """The part that serving needs, once the items' vectors have been computed."""

    def __init__(self, spec: NetworkSpec, pretrained: bool = True) -> None:
        super().__init__()
        self.settings = spec.model
        self.encoder = ENCODERS[self.settings.kind](spec, pretrained)
        if self.settings.learns_scale:
            self.log_scale = nn.Parameter(torch.tensor([math.log(_FIRST_SCALE)]))
        self.period = PeriodHead(self.settings.width) if spec.period else None

    @classmethod
    def restored(cls, spec: NetworkSpec, weights: Mapping[str, Tensor], device: torch.device) -> Self:
        """For scoring. It shares the weights' memory, and needs no backbone's files."""
        own = spec.model
        with restoring(own, spec.encoder_version) if isinstance(own, PluginSettings) else nullcontext():
            return restore(lambda: cls(spec, pretrained=False), weights, device)

    def queries(self, items: Tensor, packed: Packed, only: Tensor | None = None) -> Tensor:
        """An item's score is the dot product of its vector and the query."""
        states, similarity = self.encoder(items, packed, only), self.settings.similarity
        if not isinstance(similarity, Cosine):
            return states
        scale = similarity.scale
        factor = self.log_scale.clamp(0, math.log(_LARGEST_SCALE)).exp() if scale == "learned" else scale
        return states * (factor / states.norm(dim=1, keepdim=True).clamp_min(1e-12))


class RetrievalModel(QueryModel):
    def __init__(self, spec: NetworkSpec, pretrained: bool = True) -> None:
        super().__init__(spec, pretrained)
        self.items = ItemEncoder(spec, pretrained)

    @property
    def blocks(self) -> list[nn.Module]:
        return [block for part in (self.encoder, self.items.tower) for block in getattr(part, "blocks", ())]

    def forward(self, batch: NextItems, lookup: Lookup) -> tuple[Tensor, LossInputs]:
        items = self.items(lookup.rows.get(ITEM_TABLE), batch.items)
        if batch.pooled:
            items = torch.cat([pool_rows(items[: batch.pooled]), items[batch.pooled :]])
        contest = LossInputs(
            queries=self.queries(items.index_select(0, batch.inputs), batch.packed),
            targets=items.index_select(0, batch.targets.clamp_min(0)),
            candidates=items.index_select(0, batch.candidates),
            clashes=batch.clashes,
            real=batch.targets >= 0,
            log_q=batch.log_q,
        )
        if isinstance(settings := self.settings.loss, GeneralizedBce):
            loss = gbce_loss(contest, batch.catalogue, settings.calibration)
        else:
            loss = softmax_loss(contest)
        if self.period:
            loss = loss + self.period(contest.queries, items, batch.period)
        return loss, contest
