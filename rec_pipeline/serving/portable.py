"""The query encoder as ONNX, for serving without torch."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from safetensors.torch import load
from torch import Tensor, nn

from rec_pipeline.config.model import ModelSettings
from rec_pipeline.errors import PipelineError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.stored import DENSE
from rec_pipeline.tasks.retrieval.model import RetrievalModel, item_vectors
from rec_pipeline.tasks.retrieval.packing import Packed

_TOLERANCE = 1e-3
"""As a share of the queries' largest element."""


class _QueryEncoder(nn.Module):
    """The item table stays outside, because an ONNX file cannot be larger than 2 GiB."""

    def __init__(self, model: RetrievalModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, history: Tensor, lengths: Tensor) -> Tensor:
        """From item vectors `[users, model.length, width]`, padded at the start, to `[users, width]`."""
        columns = torch.arange(self.model.settings.length)
        starts = torch.minimum(columns, len(columns) - lengths.unsqueeze(1))
        packed = Packed(starts, columns.flip(0).expand_as(starts))
        return self.model.queries(history.flatten(0, 1), packed).view_as(history)[:, -1]


def export_query_encoder(weights: Artifact, path: Path) -> float:
    """Writes the file, runs it with onnxruntime on other inputs, and gives its largest error."""
    settings = ModelSettings.model_validate(weights.settings["model"])
    encoder = _QueryEncoder(RetrievalModel(settings)).eval()
    encoder.model.load_state_dict(load(weights.read(DENSE)))
    random = torch.Generator().manual_seed(0)

    def example(users: int) -> tuple[Tensor, Tensor]:
        rows = 0.1 * torch.randn(users * settings.length, settings.width, generator=random)
        lengths = torch.linspace(1, settings.length, users).long()
        return item_vectors(settings, rows).view(users, settings.length, -1), lengths

    names: dict[str, Any] = {"input_names": ["history", "lengths"], "output_names": ["query"]}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracing exporter takes a fraction of a second, where torch's newer one takes many.
        by_user = {name: {0: "users"} for name in ("history", "lengths", "query")}
        torch.onnx.export(encoder, example(2), path, dynamo=False, dynamic_axes=by_user, **names)
        history, lengths = example(5)
        expected = encoder(history, lengths).numpy()
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    [queries] = session.run(None, {"history": history.numpy(), "lengths": lengths.numpy()})
    error = float(np.abs(queries - expected).max())
    if not error <= _TOLERANCE * np.abs(expected).max():
        raise PipelineError(f"The query encoder as ONNX differs from torch's by {error:.3g}.")
    return error
