"""HSTU: gated pointwise attention, biased by the distance and the time between events."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad, silu

from rec_pipeline.config.model import HSTUSettings
from rec_pipeline.tasks.recommend.sources.network.packing import Packed
from rec_pipeline.training.layers import Dropout

_TIME_BUCKETS = 129
_BUCKET_STEP = 0.301
_UNSEEN = -1e4
"""A bias whose SiLU is exactly zero, and so is its gradient."""
_EPSILON = 1e-6


class HSTU(nn.Module):
    def __init__(self, settings: HSTUSettings) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.1 * torch.randn(settings.length, settings.width))
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks))
        self.input_scale, self.length = settings.width**0.5, settings.length

    def forward(self, items: Tensor, packed: Packed, only: Tensor | None = None) -> Tensor:
        """As `SASRec.forward`. A slot's query is for the time of the next event, or else of the request."""
        positions = self.positions.index_select(0, packed.positions.flatten())
        states, relations = (
            self.dropout(positions.add_(items, alpha=self.input_scale)),
            self._relations(packed),
        )
        for block in self.blocks:
            states = block(states, relations)
        return states if only is None else states[only]

    def _relations(self, packed: Packed) -> Tensor:
        """`[rows, width, width]`: each query and key's cell in a block's table of biases."""
        assert packed.ages is not None
        ages, columns = packed.ages, torch.arange(packed.ages.shape[1], device=packed.ages.device).int()
        asked = pad(ages[:, 1:], (0, 1)) * (packed.positions > 0)
        seconds = (ages[:, None, :] - asked[:, :, None]).float().abs_().clamp_min_(1)
        buckets = seconds.log_().div_(_BUCKET_STEP).clamp_max_(_TIME_BUCKETS - 1).int()
        distances = columns[:, None] - columns
        unseen = (columns < packed.starts.int()[:, :, None]) | (distances < 0)
        return buckets.add_(distances * _TIME_BUCKETS).masked_fill_(unseen, self.length * _TIME_BUCKETS)


class Block(nn.Module):
    def __init__(self, settings: HSTUSettings) -> None:
        super().__init__()
        self.heads, self.length = settings.heads, settings.length
        self.project = nn.Linear(settings.width, 4 * settings.width, bias=False)
        self.by_distance = nn.Parameter(0.02 * torch.randn(settings.length))
        self.by_time = nn.Parameter(0.02 * torch.randn(_TIME_BUCKETS))
        self.dropout = Dropout(settings.dropout)
        self.output = nn.Linear(settings.width, settings.width)

    def forward(self, states: Tensor, relations: Tensor) -> Tensor:
        width = [self.output.in_features]
        parts = silu(self.project(layer_norm(states, width, eps=_EPSILON)))
        gates, *others = parts.view(*relations.shape[:2], 4, self.heads, width[0] // self.heads).unbind(2)
        values, queries, keys = (part.transpose(1, 2) for part in others)
        # One lookup gives both biases and the mask.
        table = pad((self.by_distance[:, None] + self.by_time).flatten(), (0, 1), value=_UNSEEN)
        bias = table.index_select(0, relations.flatten()).view(relations.shape).to(parts.dtype)
        mixed = silu((queries @ keys.transpose(2, 3)).add_(bias.unsqueeze(1))) @ values
        mixed = layer_norm(mixed.transpose(1, 2).reshape(states.shape) / self.length, width, eps=_EPSILON)
        return states + self.output(self.dropout(gates.reshape(states.shape) * mixed))
