"""SASRec: a causal pre-norm transformer over item and position vectors."""

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, scaled_dot_product_attention, silu

from rec_pipeline.config.model import SASRecSettings
from rec_pipeline.evaluation.products import product
from rec_pipeline.tasks.recommend.sources.network.packing import Packed
from rec_pipeline.training.layers import Dropout, Projection, Spans, attend_causally, compute_dtype


class SASRec(nn.Module):
    def __init__(self, settings: SASRecSettings) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.1 * torch.randn(settings.length, settings.width))
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks))
        self.norm = nn.LayerNorm(settings.width)
        self.input_scale, self.head_size = settings.width**0.5, settings.width // settings.heads

    def forward(self, items: Tensor, packed: Packed, only: Tensor | None = None) -> Tensor:
        """From item vectors `[slots, width]` to the query after each slot, or after `only` these slots."""
        bias = (
            packed.causal_mask(self.head_size)
            if only is None
            else packed.attention_bias(compute_dtype(items.device))
        )
        positions = self.positions.index_select(0, packed.positions.flatten())
        states = self.dropout(positions.add_(items, alpha=self.input_scale))
        for block in self.blocks:
            states = block(states, bias, only if block is self.blocks[-1] else None)
        return self.norm(states)


class Block(nn.Module):
    def __init__(self, settings: SASRecSettings) -> None:
        super().__init__()
        width, hidden, ligr = settings.width, settings.width * settings.expansion, settings.block == "ligr"
        self.attention = Branch(Attention(width, settings.heads), settings)
        self.feed_forward = Branch(SwiGLU(width, hidden) if ligr else FeedForward(width, hidden), settings)

    def forward(self, states: Tensor, bias: Tensor | Spans, only: Tensor | None) -> Tensor:
        if only is None:
            return self.feed_forward(self.attention(states, bias))
        assert isinstance(self.attention.layer, Attention) and isinstance(bias, Tensor)
        attended = self.attention.layer.at(self.attention.norm(states), bias, only)
        return self.feed_forward(self.attention.add(states.index_select(0, only), attended))


class Branch(nn.Module):
    """Adds a layer's output to the residual stream; in a LiGR block, through a sigmoid gate."""

    def __init__(self, layer: "Attention | FeedForward", settings: SASRecSettings) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(settings.width)
        self.layer = layer
        self.dropout = Dropout(settings.dropout)
        self.gate = nn.Linear(settings.width, settings.width) if settings.block == "ligr" else None

    def forward(self, states: Tensor, *context: Tensor | Spans) -> Tensor:
        return self.add(states, self.layer(self.norm(states), *context))

    def add(self, states: Tensor, change: Tensor) -> Tensor:
        change = self.dropout(change)
        return states + (change if self.gate is None else change * self.gate(states).sigmoid())


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = Projection(width, 3 * width)
        self.output = Projection(width, width)

    def forward(self, states: Tensor, bias: Tensor | Spans) -> Tensor:
        if isinstance(bias, Spans):
            parts = self.project(states).unflatten(1, (3, self.heads, -1)).unbind(1)
            return self.output(bias.attend(*parts).flatten(1))
        if self.heads == 1 and len(states) > states.shape[1]:
            return self._with_one_head(states, bias)
        shape = (*bias.shape[:2], 3, self.heads, states.shape[1] // self.heads)
        queries, keys, values = (part.transpose(1, 2) for part in self.project(states).view(shape).unbind(2))
        mixed = attend_causally(queries, keys, values, bias)
        return self.output(mixed.transpose(1, 2).reshape(states.shape))

    def _with_one_head(self, states: Tensor, bias: Tensor) -> Tensor:
        """The same in two projections, not four: the states are their own keys and values."""
        width = self.project.in_features
        # ZeRO-3 gathers a layer's weights when it is called, so they are read by calling it.
        for_queries, for_keys, for_values = self.project(torch.eye(width, device=states.device)).chunk(3, 1)
        rows = states.to(compute_dtype(states.device)).view(bias.shape[0], 1, -1, width)
        queries = product(rows.view(states.shape), for_keys @ for_queries.T).view(rows.shape)
        mixed = attend_causally(queries, rows, rows, bias)
        return product(mixed.reshape(states.shape), self.output(for_values).T)

    def at(self, states: Tensor, bias: Tensor, slots: Tensor) -> Tensor:
        """`forward` at these slots alone. The weights of keys and values move to their side of the sums."""
        columns, width = bias.shape[1], states.shape[1]
        for_queries, for_keys, for_values = self.project.weight.view(3, self.heads, -1, width)
        queries = states.index_select(0, slots) @ for_queries.mT @ for_keys * (self.heads / width) ** 0.5
        rows = states.view(-1, columns, width).index_select(0, slots // columns).unsqueeze(1)
        barred = bias.flatten(0, 1).index_select(0, slots)[:, None, None]
        mixed = scaled_dot_product_attention(queries.transpose(0, 1)[:, None], rows, rows, barred, scale=1.0)
        return self.output((mixed[:, 0].transpose(0, 1) @ for_values.mT).transpose(0, 1).flatten(1))


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up = Projection(width, hidden)
        self.down = Projection(hidden, width)

    def forward(self, states: Tensor) -> Tensor:
        return self.down(relu(self.up(states), inplace=True))


class SwiGLU(FeedForward):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__(width, hidden)
        self.switch = Projection(width, hidden)

    def forward(self, states: Tensor) -> Tensor:
        return self.down(silu(self.switch(states)) * self.up(states))
