"""The parts of the `model` section that describe HLLM's two language models."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from rec_pipeline.config.base import Settings


class Lora(Settings):
    rank: PositiveInt = 16
    """Rank of the adapters on the attention projections."""
    alpha: PositiveInt = 64
    """An adapter's output is multiplied by `alpha / rank`."""
    dropout: float = Field(default=0.05, ge=0, lt=1)
    """Share of an adapter's inputs that training drops."""


class Tower(Settings):
    backbone: str = Field(default="HuggingFaceTB/SmolLM2-135M", min_length=1)
    """A model of the Llama or BERT families: a folder, a Hugging Face id, or `id@revision`."""
    layers: PositiveInt | None = None
    """Keep only so many of its first layers."""
    tuning: Literal["lora", "full", "frozen"] = "lora"
    """Which of its weights are trained: adapters, all or none."""
    lora: Lora = Lora()
    """For `tuning: lora`."""


class ItemTower(Tower):
    instruction: str = "Compress this item into one vector."
    """A prompt that is put before every item's text."""
    pooling: Literal["token", "mean"] = "token"
    """The item's vector is the state at a learned token after its text, or the mean of all states."""
    batching: Literal["packed", "by_length"] = "packed"
    """Texts share rows, or each has its own in one of four groups of like length. The result is the same."""

    @model_validator(mode="after")
    def _frozen_learns_no_token(self) -> Self:
        if self.tuning == "frozen" and self.pooling == "token":
            raise ValueError("a frozen tower cannot learn a token, so set model.item_tower.pooling=mean")
        return self
