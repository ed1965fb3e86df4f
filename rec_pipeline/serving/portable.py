"""The query encoder as ONNX, for serving without torch."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.functional import normalize

from rec_pipeline.errors import PipelineError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.stored import DENSE
from rec_pipeline.tasks.retrieval.blueprint import Blueprint
from rec_pipeline.tasks.retrieval.model import QueryModel
from rec_pipeline.tasks.retrieval.packing import Packed

_TOLERANCE = 1e-3
"""As a share of the queries' largest element."""


class _QueryEncoder(nn.Module):
    """The item vectors stay outside, because an ONNX file cannot be larger than 2 GiB."""

    def __init__(self, model: QueryModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, history: Tensor, lengths: Tensor, ages: Tensor | None = None) -> Tensor:
        """From item vectors `[users, model.length, width]`, padded at the start, to `[users, width]`."""
        columns = torch.arange(self.model.settings.length)
        starts = torch.minimum(columns, len(columns) - lengths.unsqueeze(1))
        packed = Packed(starts, columns.flip(0).expand_as(starts), ages)
        return self.model.queries(history.flatten(0, 1), packed).view_as(history)[:, -1]


def export_query_encoder(weights: Artifact, path: Path) -> float:
    """Writes the file, runs it with onnxruntime on other inputs, and gives its largest error.

    Weights that would take it past 2 GiB go to files beside it.
    """
    model = QueryModel.restored(
        Blueprint.of(weights.settings), load(weights.read(DENSE)), torch.device("cpu")
    )
    encoder, settings, random = _QueryEncoder(model).eval(), model.settings, torch.Generator().manual_seed(0)

    def example(users: int) -> dict[str, Tensor]:
        history = normalize(torch.randn(users, settings.length, settings.width, generator=random), dim=2)
        inputs = {"history": history, "lengths": torch.linspace(1, settings.length, users).long()}
        if settings.reads_times:
            inputs["ages"] = torch.randint(100, history.shape[:2], generator=random).cumsum(1).flip(1) * 3600
        return inputs

    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        traced = example(2)
        names: dict[str, Any] = {"input_names": list(traced), "output_names": ["query"]}
        by_user = {name: {0: "users"} for name in (*traced, "query")}
        # The tracing exporter takes a fraction of a second, where torch's newer one takes many.
        torch.onnx.export(
            encoder, tuple(traced.values()), str(path), dynamo=False, dynamic_axes=by_user, **names
        )
        inputs = example(5)
        expected = encoder(**inputs).numpy()
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    [queries] = session.run(None, {name: values.numpy() for name, values in inputs.items()})
    error = float(np.abs(queries - expected).max())
    if not error <= _TOLERANCE * np.abs(expected).max():
        raise PipelineError(f"The query encoder as ONNX differs from torch's by {error:.3g}.")
    return error
