"""Scoring with a trained ranker. Evaluation, batch scoring, re-ranking and the server all go through here."""

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load

from rec_pipeline.errors import DivergedError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.bags import LocalPool
from rec_pipeline.tables.stored import DENSE, WEIGHTS, row_blocks
from rec_pipeline.tasks.ranking.features import FeatureEncoder
from rec_pipeline.tasks.ranking.model import RankerModel
from rec_pipeline.tasks.ranking.spec import RankerSpec

_CHUNK_ROWS = {"cpu": 2048, "cuda": 65_536}


class Scorer:
    def __init__(self, weights: Artifact, device: torch.device) -> None:
        """`weights` is a checkpoint or a bundle."""
        self.spec, self._device = RankerSpec.of(weights.settings), device
        self.labels = list(self.spec.impressions.labels)
        self.encoder = FeatureEncoder(self.spec, weights, weights)
        self.model = RankerModel.restored(self.spec, load(weights.read(DENSE)), device)
        self._pool = LocalPool(specs, device, "sgd") if (specs := self.encoder.tables) else None
        self.tables: dict[str, torch.Tensor] = {}
        for name, pieces in self._pool.weights().items() if self._pool else ():
            [self.tables[name]] = pieces.held.values()
            for first, block in row_blocks(weights.names(f"{WEIGHTS}/{name}/"), weights.read):
                self.tables[name][first : first + len(block)] = torch.from_numpy(block)

    @torch.inference_mode()
    def probabilities(self, fields: pa.Table) -> np.ndarray:
        """fp32 `[rows, labels]`, calibrated. A field that the table lacks counts as missing."""
        encoded, size = self.encoder.encode(fields), _CHUNK_ROWS[self._device.type]
        result = np.empty((len(fields), len(self.labels)), np.float32)
        for start in range(0, len(fields), size):
            rows = encoded.slice(start, start + size)
            bags = {key: values.to(self._device) for key, values in self.encoder.bags(rows).items()}
            pooled = self._pool.forward(bags) if self._pool else None
            inputs = self.encoder.inputs(rows).to(self._device)
            result[start : start + size] = self.model.probabilities(inputs, pooled).cpu().numpy()
        if np.isnan(result).any():
            raise DivergedError("The model's scores are not finite (NaN), so nothing can be scored.")
        return result
