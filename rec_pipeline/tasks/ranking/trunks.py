"""MaskNet, DLRM and DCN-v2: what lies between a ranker's features and its towers.

A trunk is called with the dense features `[n, d]`, the pooled categories `[n, features, width]` and the
normalized vectors. It has `size` outputs, and `blocks`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from rec_pipeline.config.rankers import DCNSettings, DLRMSettings, MaskNetSettings
from rec_pipeline.errors import InputError
from rec_pipeline.training.layers import Dropout, compute_dtype


@dataclass(frozen=True)
class Sizes:
    dense: int
    sparse: int
    width: int
    vectors: Sequence[int]

    @property
    def flat(self) -> int:
        return self.dense + self.sparse * self.width + sum(self.vectors)


def perceptron(sizes: Sequence[int], dropout: float) -> nn.Sequential:
    layers = [(nn.Linear(*pair), nn.ReLU(inplace=True), Dropout(dropout)) for pair in pairwise(sizes)]
    return nn.Sequential(*(module for layer in layers for module in layer))


def _flat(dense: Tensor, pooled: Tensor, vectors: Sequence[Tensor]) -> Tensor:
    dtype = compute_dtype(dense.device)
    return torch.cat([part.to(dtype) for part in (dense, pooled.flatten(1), *vectors)], 1)


class MaskBlock(nn.Module):
    def __init__(self, features: int, masked: int, settings: MaskNetSettings) -> None:
        super().__init__()
        hidden = settings.mask_width
        self.mask = nn.Sequential(
            nn.Linear(features, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, masked)
        )
        nn.init.ones_(self.mask[2].bias)  # type: ignore[arg-type]  # At first it lets everything through.
        self.output = nn.Linear(masked, settings.block_width, bias=False)
        self.norm = nn.LayerNorm(settings.block_width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, states: Tensor, features: Tensor) -> Tensor:
        return self.dropout(self.norm(self.output(states * self.mask(features))))


class MaskNet(nn.Module):
    def __init__(self, settings: MaskNetSettings, sizes: Sizes) -> None:
        super().__init__()
        self.serial = settings.arrangement == "serial"
        masked = [settings.block_width if self.serial and n else sizes.flat for n in range(settings.blocks)]
        self.blocks = nn.ModuleList(MaskBlock(sizes.flat, size, settings) for size in masked)
        self.size = settings.block_width * (1 if self.serial else settings.blocks)

    def forward(self, dense: Tensor, pooled: Tensor, vectors: Sequence[Tensor]) -> Tensor:
        states = features = _flat(dense, pooled, vectors)
        if not self.serial:
            return torch.cat([block(features, features) for block in self.blocks], 1)
        for block in self.blocks:
            states = block(states, features)
        return states


class DLRM(nn.Module):
    def __init__(self, settings: DLRMSettings, sizes: Sizes) -> None:
        super().__init__()
        self.fields = bool(sizes.dense) + sizes.sparse + len(sizes.vectors)
        if self.fields < 2 and not sizes.dense:
            raise InputError(
                "model.kind=dlrm multiplies features with each other, so it needs more than one."
            )
        bottom = [sizes.dense, *settings.bottom, sizes.width]
        self.bottom = perceptron(bottom, settings.dropout) if sizes.dense else None
        self.projections = nn.ModuleList(nn.Linear(size, sizes.width, bias=False) for size in sizes.vectors)
        top = [sizes.width * bool(sizes.dense) + self.fields * (self.fields - 1) // 2, *settings.top]
        self.blocks, self.size = nn.ModuleList([perceptron(top, settings.dropout)]), top[-1]
        later, earlier = torch.tril_indices(self.fields, self.fields, -1)
        self._pairs = (later * self.fields + earlier).tolist()

    def forward(self, dense: Tensor, pooled: Tensor, vectors: Sequence[Tensor]) -> Tensor:
        bottom = [self.bottom(dense)] if self.bottom else []
        others = bottom + [project(own) for project, own in zip(self.projections, vectors, strict=True)]
        fields = torch.cat([pooled.to(compute_dtype(dense.device)), *(one.unsqueeze(1) for one in others)], 1)
        pairs = torch.tensor(self._pairs, dtype=torch.int64, device=dense.device)
        products = (fields @ fields.transpose(1, 2)).flatten(1).index_select(1, pairs)
        return self.blocks[0](torch.cat([*bottom, products], 1))


class CrossLayer(nn.Module):
    def __init__(self, size: int, rank: int | None) -> None:
        super().__init__()
        self.down = nn.Linear(size, rank, bias=False) if rank else nn.Identity()
        self.up = nn.Linear(rank or size, size)

    def forward(self, states: Tensor, features: Tensor) -> Tensor:
        return torch.addcmul(states, features, self.up(self.down(states)))


class DCN(nn.Module):
    def __init__(self, settings: DCNSettings, sizes: Sizes) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            CrossLayer(sizes.flat, settings.rank) for _ in range(settings.cross_layers)
        )
        self.top = perceptron(top := [sizes.flat, *settings.top], settings.dropout)
        self.size = top[-1]

    def forward(self, dense: Tensor, pooled: Tensor, vectors: Sequence[Tensor]) -> Tensor:
        states = features = _flat(dense, pooled, vectors)
        for block in self.blocks:
            states = block(states, features)
        return self.top(states)


TRUNKS: dict[str, type[MaskNet | DLRM | DCN]] = {"masknet": MaskNet, "dlrm": DLRM, "dcn": DCN}
"""By `model.kind`."""
