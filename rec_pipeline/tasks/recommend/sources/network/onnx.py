"""The query encoder as ONNX, for serving without torch."""

from pathlib import Path

import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.functional import normalize

from rec_pipeline.serving.onnx_export import export_checked
from rec_pipeline.tasks.recommend.sources.network.model import QueryModel
from rec_pipeline.tasks.recommend.sources.network.packing import Packed
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec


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


def export_query_encoder(spec: NetworkSpec, dense: bytes, path: Path) -> float:
    """From safetensors. Gives the file's largest error on other inputs than it was traced with."""
    model = QueryModel.restored(spec, load(dense), torch.device("cpu"))
    encoder, settings, random = _QueryEncoder(model).eval(), model.settings, torch.Generator().manual_seed(0)

    def example(users: int) -> dict[str, Tensor]:
        history = normalize(torch.randn(users, settings.length, settings.width, generator=random), dim=2)
        inputs = {"history": history, "lengths": torch.linspace(1, settings.length, users).long()}
        if settings.reads_times:
            inputs["ages"] = torch.randint(100, history.shape[:2], generator=random).cumsum(1).flip(1) * 3600
        return inputs

    traced, checked = example(2), example(5)
    with torch.no_grad():
        expected = encoder(**checked).numpy()
    arrays = [{name: values.numpy() for name, values in own.items()} for own in (traced, checked)]
    return export_checked(encoder, arrays[0], ["query"], "users", {}, path, arrays[1], expected)
