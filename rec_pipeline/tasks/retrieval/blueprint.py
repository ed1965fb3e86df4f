"""All that it takes to build a retrieval model. A checkpoint's settings hold it, and no torch is imported."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel

from rec_pipeline.config.model import HLLMSettings, ModelSettings
from rec_pipeline.config.towers import Tower
from rec_pipeline.data.features.backbone import Backbone
from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import Artifact, fingerprint

LLAMA_FAMILY = ("llama", "mistral", "qwen2", "qwen3", "smollm3", "gemma")
BERT_FAMILY = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra")
"""Values of `model_type` whose networks take input vectors, positions and a mask as they are given."""


class FeatureLayout(BaseModel):
    dense_size: int
    category_buckets: int
    """0 without categories."""
    meaning: str
    """A digest of the columns and the encoder. Weights carry over only between equal layouts."""


class Blueprint(BaseModel):
    model: ModelSettings
    features: FeatureLayout | None = None
    item_tower: Backbone | None = None
    """None if it is frozen, too: the features then hold its vectors."""
    user_tower: Backbone | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From the settings of a checkpoint or a bundle."""
        return cls.model_validate(settings)

    @classmethod
    def draw(cls, model: ModelSettings, features: Artifact | None) -> Self:
        blueprint = cls(model=model)
        if features:
            columns = dict(features.settings)
            encoding = columns.pop("encoding")
            blueprint.features = FeatureLayout(
                dense_size=features.facts["dense_size"],
                category_buckets=columns["category_buckets"]
                if columns["categories"] or columns["words"]
                else 0,
                meaning=fingerprint(columns, features.manifest.recipe.inputs.get("encoder")),
            )
            if encoding and encoding["output"] == "tokens":
                blueprint.item_tower = Backbone.model_validate(encoding["backbone"])
        if isinstance(model, HLLMSettings):
            blueprint.user_tower = find_tower(model.user_tower, "model.user_tower")
        return blueprint

    @property
    def settings(self) -> dict[str, Any]:
        return {name: part for name, part in self.model_dump(mode="json").items() if part}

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
