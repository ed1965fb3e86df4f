"""An item's vector: the sum of its table row and of what the model makes of its features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from rec_pipeline.config.losses import Cosine
from rec_pipeline.config.model import HLLMSettings
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.tasks.recommend.sources.network.texts import Texts, lay_out
from rec_pipeline.training.batch import Batch
from rec_pipeline.training.layers import restore, start_in_half


@dataclass
class Descriptions(Batch):
    """The features of `n` items."""

    with_row: Tensor
    """bool `[n]`: false for an item whose table row does not count."""
    dense: Tensor
    """float16 `[n, size]`."""
    categories: Tensor
    """int64: the buckets of all the items, end to end."""
    category_starts: Tensor
    """int64 `[n]`."""
    texts: list[Texts]
    text_places: Tensor | None
    """int64: see `lay_out`. After the `n` items come those of `ItemFeatures.sample`."""


def describe(
    spec: NetworkSpec, features: ItemFeatures, rows: np.ndarray, with_row: np.ndarray
) -> Descriptions:
    """`rows` are those of the features."""
    categories, counts = features.lists("categories", rows)
    arrays = (with_row, features.dense[rows], categories, counts.cumsum() - counts)
    if spec.item_tower and isinstance(spec.model, HLLMSettings):
        texts, places = lay_out(features, np.concatenate([rows, features.sample]), spec.model.item_tower)
    else:
        texts, places = [], None
    with_table_row, dense, buckets, starts = map(torch.from_numpy, arrays)
    return Descriptions(with_table_row, dense, buckets, starts, texts, places)


class ItemEncoder(nn.Module):
    """It serves both the items of a history and the candidates."""

    def __init__(self, spec: NetworkSpec, pretrained: bool) -> None:
        super().__init__()
        settings, layout = spec.model, spec.features
        self._unit = isinstance(settings.similarity, Cosine)
        self.dense = self.categories = self.tower = None
        if layout and layout.dense_size:
            self.dense = nn.Linear(layout.dense_size, settings.width, bias=False)
            if not spec.has_table:
                start_in_half(self.dense.weight, 0)
        if layout and layout.category_buckets:
            self.categories = nn.EmbeddingBag(layout.category_buckets, settings.width, mode="sum")
            nn.init.normal_(self.categories.weight, std=0.02)
        if spec.item_tower and isinstance(settings, HLLMSettings):
            from rec_pipeline.tasks.recommend.sources.network.hllm import ItemTower

            self.tower = ItemTower(settings, spec.item_tower, pretrained, spec.precision)

    @classmethod
    def restored(cls, spec: NetworkSpec, weights: Mapping[str, Tensor], device: torch.device) -> Self:
        """From a whole model's weights."""
        own = {
            name.removeprefix("items."): values
            for name, values in weights.items()
            if name.startswith("items.")
        }
        return restore(lambda: cls(spec, pretrained=False), own, device)

    def forward(self, rows: Tensor | None, items: Descriptions | None) -> Tensor:
        """fp32 `[n, width]`, from table rows of that shape, from features, or from both."""
        parts = []
        if rows is not None:
            parts.append(rows * items.with_row.unsqueeze(1) if items else rows)
        if items and self.dense:
            parts.append(self.dense(items.dense.float()).float())
        if items and self.categories:
            parts.append(self.categories(items.categories, items.category_starts))
        if items and self.tower:
            # Without what all texts have in common. That part could otherwise grow until it drowns the rest.
            states, count = self.tower(items.texts).index_select(0, items.text_places), len(items.with_row)
            parts.append(states[:count] - states[count:].mean(0))
        vectors = sum(parts[1:], parts[0])
        return normalize(vectors) if self._unit else vectors
