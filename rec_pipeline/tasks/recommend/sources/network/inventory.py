"""The items that a model can recommend: those it was trained on, and those it can tell from features."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.sources.network.items import ItemEncoder, describe
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec

_CHUNK_TEXTS = {"cpu": 256, "cuda": 2048}


class Inventory:
    """They are numbered from 0: the trained ones in the order of their table rows, then the cold ones."""

    def __init__(
        self,
        spec: NetworkSpec,
        item_ids: pa.ChunkedArray,
        trained: np.ndarray,
        features: ItemFeatures | None,
    ) -> None:
        """`item_ids` and `trained` (bool) have an entry for each table row, also where there is no table."""
        self._spec, self._features = spec, features
        self.trained = np.flatnonzero(trained)
        """The table rows of the first items."""
        self.ids = item_ids.filter(trained)
        self.uncatalogued = 0
        """How many of the trained items the features lack."""
        if features:
            theirs = features.rows_of(self.ids)
            cold = np.setdiff1d(np.flatnonzero(features.described), theirs)
            self._feature_rows = np.concatenate([theirs, cold])
            self.ids = pa.chunked_array(
                [*self.ids.chunks, *features.ids.take(cold).cast(self.ids.type).chunks]
            )
            self.uncatalogued = int((theirs == features.blank).sum())

    def __len__(self) -> int:
        return len(self.ids)

    def table_rows(self, numbers: np.ndarray) -> np.ndarray:
        """A cold item gets some row, which `vectors` ignores."""
        return self.trained.take(numbers, mode="clip")

    @torch.no_grad()
    def vectors(
        self, encoder: ItemEncoder, numbers: np.ndarray, rows: Tensor | None, device: torch.device
    ) -> Tensor:
        """`rows` are the table's at `table_rows(numbers)`, if there is one."""
        if not self._features:
            return encoder(rows, None)
        size = _CHUNK_TEXTS[device.type] if encoder.tower else max(len(numbers), 1)
        vectors = [torch.empty(0, self._spec.model.width, device=device)]
        for chunk in (slice(start, start + size) for start in range(0, len(numbers), size)):
            own = numbers[chunk]
            items = describe(self._spec, self._features, self._feature_rows[own], own < len(self.trained))
            vectors.append(encoder(None if rows is None else rows[chunk], items.to(device)))
        return torch.cat(vectors)
