"""What a retrieval model is built from."""

from typing import Any, Self

from pydantic import AliasPath, BaseModel, Field

from rec_pipeline.config.model import HLLMSettings, PluginSettings, RetrieverSettings
from rec_pipeline.config.towers import Tower
from rec_pipeline.config.train import Precision
from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import Artifact, fingerprint
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tables.stored import ITEM_TABLE
from rec_pipeline.tasks.recommend.facts import CatalogueFeatureFacts
from rec_pipeline.tasks.recommend.features.backbone import Backbone
from rec_pipeline.tasks.recommend.sources.network.plugin import installed_version
from rec_pipeline.training.facts import TrainingFacts
from rec_pipeline.training.spec import ModelSpec

AFFINITY_WEIGHT = "affinity_weight"
"""Stands among the validation metrics of a network with a period head, which were measured at it."""
QUERY_ENCODER = "query_encoder.onnx"
LLAMA_FAMILY = ("llama", "mistral", "qwen2", "qwen3", "smollm3", "gemma")
BERT_FAMILY = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra")
"""Values of `model_type` whose networks take input vectors, positions and a mask as they are given."""

_FREE_TO_CHANGE: Any = {
    "model": {
        **dict.fromkeys(("dropout", "loss", "similarity"), True),
        "items": {"id_dropout"},
        "item_tower": {"backbone", "batching"},
        "user_tower": {"backbone"},
    },
    "item_tower": {"name"},  # A backbone is known by its revision, wherever it lies.
    "user_tower": {"name"},
    "period": True,
}


class FeatureLayout(BaseModel):
    dense_size: int
    category_buckets: int
    """0 without categories."""
    meaning: str
    """A digest of the columns and the encoder. Weights carry over only between equal layouts."""


class NetworkSpec(ModelSpec):
    model: RetrieverSettings = Field(discriminator="kind")
    features: FeatureLayout | None = None
    item_tower: Backbone | None = None
    """None if it is frozen, too: the features then hold its vectors."""
    user_tower: Backbone | None = None
    encoder_version: str | None = None
    """Of a plug-in."""
    period: bool = False
    """Whether it has a `PeriodHead`."""
    precision: Precision = Field(
        default="fp32", validation_alias=AliasPath("train", "precision"), exclude=True
    )
    """That of training, in which the towers also encode on a GPU."""

    @classmethod
    def from_settings(cls, model: RetrieverSettings, features: Artifact | None, period: bool = False) -> Self:
        spec = cls(model=model, period=period)
        if features:
            columns = dict(features.settings)
            encoding, inputs = columns.pop("encoding"), features.inputs
            space = [inputs["space"]] if "space" in inputs else []  # Of a graph's vectors.
            spec.features = FeatureLayout(
                dense_size=CatalogueFeatureFacts.of(features).dense_size,
                category_buckets=columns["category_buckets"]
                if columns["categories"] or columns["words"]
                else 0,
                meaning=fingerprint(columns, inputs.get("encoder"), *space),
            )
            if encoding and encoding["output"] == "tokens":
                spec.item_tower = Backbone.model_validate(encoding["backbone"])
        if isinstance(model, HLLMSettings):
            spec.user_tower = find_tower(model.user_tower, "model.user_tower")
        if isinstance(model, PluginSettings):
            spec.encoder_version = installed_version(model)
        return spec

    @property
    def settings(self) -> dict[str, Any]:
        """A bundle keeps the precision only where that has an effect."""
        is_mixed = self.user_tower and self.precision != "fp32"
        return super().settings | ({"train": {"precision": self.precision}} if is_mixed else {})

    @property
    def shape(self) -> dict[str, Any]:
        similarity = [self.model.similarity.kind, self.model.learns_scale]
        return self.model_dump(mode="json", exclude=_FREE_TO_CHANGE) | {"similarity": similarity}

    @property
    def has_table(self) -> bool:
        return not isinstance(self.model, HLLMSettings)


def find_tower(tower: Tower, section: str) -> Backbone:
    backbone = Backbone.find(tower.backbone, f"{section}.backbone")
    if (kind := backbone.config["model_type"]) not in LLAMA_FAMILY + BERT_FAMILY:
        raise InputError(
            f"{tower.backbone} ({section}.backbone) is of the type {kind}. "
            f"A tower takes {', '.join(LLAMA_FAMILY + BERT_FAMILY)}."
        )
    return backbone


def item_tables(spec: NetworkSpec, rows: int) -> list[TableSpec]:
    return [TableSpec(ITEM_TABLE, rows, spec.model.width, deviation=0.02)] if spec.has_table else []


def affinity_weight(weights: Artifact) -> float | None:
    """Of a checkpoint or a refit. One without a period head has none."""
    return TrainingFacts.of(weights).best.metrics.get(AFFINITY_WEIGHT)
