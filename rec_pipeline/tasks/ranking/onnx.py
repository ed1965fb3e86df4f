"""A ranker as ONNX, tables included, for serving without torch."""

from pathlib import Path

import torch
from torch import Tensor, nn

from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.data.shards import Shards
from rec_pipeline.serving.onnx_export import export_checked
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.ranking.features import Inputs
from rec_pipeline.tasks.ranking.onnx_inputs import onnx_inputs
from rec_pipeline.tasks.ranking.scoring import Scoring

_CHECKED_ROWS = 64


class _Network(nn.Module):
    def __init__(self, scoring: Scoring, names: list[str]) -> None:
        super().__init__()
        self._names, self._spec = names, scoring.scorer.spec
        self._weights = [label.score_weight for label in scoring.declared.labels.values()]
        self.model = scoring.scorer.model
        self.tables = nn.ModuleDict(
            {name: nn.Embedding.from_pretrained(rows) for name, rows in scoring.scorer.tables.items()}
        )

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        given, pooled = dict(zip(self._names, inputs, strict=True)), []
        for feature in self._spec.sparse:
            rows = self.tables[feature.table](given[f"ids/{feature.name}"])
            pooled.append(
                (rows * given[f"weights/{feature.name}"].unsqueeze(2)).sum(1)
                if feature.declared.multi
                else rows
            )
        dense = given["dense"] if "dense" in given else torch.zeros(inputs[0].shape[0], 0)
        vectors = [given[f"vectors/{name}"] for name in self._spec.impressions.vectors]
        probabilities = self.model.probabilities(
            Inputs(dense, vectors), torch.stack(pooled, 1) if pooled else None
        )
        return probabilities, (probabilities * torch.tensor(self._weights)).sum(1)


def export_ranker(weights: Artifact, declared: ImpressionSettings, dataset: Artifact, path: Path) -> float:
    """Exports the ranker, and returns the largest error of the file's probabilities on test rows."""
    scoring, test = Scoring(weights, torch.device("cpu"), declared), Shards(dataset, "test")
    fields = test.read(test.groups[0])[:_CHECKED_ROWS]
    traced, checked = (onnx_inputs(scoring.scorer, rows) for rows in (fields[-2:], fields))
    bags = {
        f"{kind}/{one.name}"
        for one in scoring.scorer.spec.sparse
        if one.declared.multi
        for kind in ("ids", "weights")
    }
    axes = {name: {0: "rows", 1: f"values of {name.partition('/')[2]}"} for name in bags}
    network, expected = _Network(scoring, list(traced)), scoring.scorer.probabilities(fields)
    return export_checked(network, traced, ["probabilities", "score"], "rows", axes, path, checked, expected)
