"""Laying items' tokens out for the item tower."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rec_pipeline.config.towers import ItemTower
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.sources.network.packing import Packed, Packing
from rec_pipeline.training.batch import Batch

_PACKED_WIDTH = 64
"""Rows that hold several titles come out fuller."""
_LENGTH_GROUPS = 4
"""The same for any texts, because ZeRO-3 needs all ranks to call the tower equally often."""


@dataclass
class Texts(Batch):
    """What one call of the backbone reads. A learned token's place is a text's last slot."""

    packed: Packed
    longest: int
    tokens: Tensor
    """int64 `[slots]`."""
    owners: Tensor
    """int64 `[slots]`: the text's number, or `texts` at padding."""
    lasts: Tensor
    """int64 `[texts]`."""
    lengths: Tensor
    """int64 `[texts]`."""


def lay_out(features: ItemFeatures, rows: np.ndarray, settings: ItemTower) -> tuple[list[Texts], Tensor]:
    """Groups of texts, and the place of each of `rows` among all their texts."""
    if settings.batching == "packed":
        return [_group(features, rows, settings)], torch.arange(len(rows))
    filled = np.pad(rows, (0, max(_LENGTH_GROUPS - len(rows), 0)), constant_values=features.blank)
    order = np.argsort(features.lists("tokens", filled)[1], kind="stable")
    groups = [
        _group(features, filled[members], settings) for members in np.array_split(order, _LENGTH_GROUPS)
    ]
    return groups, torch.from_numpy(order.argsort()[: len(rows)])


def _group(features: ItemFeatures, rows: np.ndarray, settings: ItemTower) -> Texts:
    tokens, lengths = features.lists("tokens", rows)
    if settings.pooling == "token":
        tokens, lengths = np.insert(tokens, lengths.cumsum(), 0), lengths + 1
    longest = int(lengths.max())
    if settings.batching == "packed":
        packing = Packing.tight(lengths, max(longest, _PACKED_WIDTH))
    else:
        packing = Packing(lengths, longest, len(rows), np.arange(len(rows)) * longest)
    owners = packing.arrange(np.repeat(np.arange(len(rows)), lengths), padding=len(rows))
    arrays = (packing.arrange(tokens, padding=0).ravel(), owners.ravel(), packing.lasts, lengths)
    return Texts(packing.packed(), longest, *map(torch.from_numpy, arrays))
