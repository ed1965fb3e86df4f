"""The `model` section: the network and its loss."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from rec_pipeline.config.base import Settings


class SampledSoftmax(Settings):
    kind: Literal["sampled_softmax"] = "sampled_softmax"
    """Each target competes with a uniform sample of items that the whole batch shares."""
    negatives: PositiveInt = 512
    """How many items are sampled for a batch."""
    log_q: bool = True
    """Weigh each negative by the number of items that it stands for, so as to estimate the full softmax."""


class FullSoftmax(Settings):
    kind: Literal["softmax"] = "softmax"
    """Each target competes with the whole catalogue, which must fit on every rank."""


class Cosine(Settings):
    kind: Literal["cosine"] = "cosine"
    """Item vectors and queries are brought to length 1, so a rare item is not held back by a short vector."""
    scale: PositiveFloat = 12.0
    """Multiplies the cosines. A lower scale makes the model less sure, and so holds back overfitting."""


class Dot(Settings):
    kind: Literal["dot"] = "dot"
    """A score is the plain dot product."""


class SASRecSettings(Settings):
    kind: Literal["sasrec"] = "sasrec"
    """A causal transformer over item and position vectors."""
    width: PositiveInt = Field(default=64, multiple_of=4)
    """Length of the item vectors and of the hidden states; fbgemm needs a multiple of 4."""
    blocks: PositiveInt = 2
    """Number of transformer blocks."""
    heads: PositiveInt = 1
    """Attention heads in a block."""
    length: PositiveInt = 50
    """How many of a user's latest events the model reads."""
    block: Literal["plain", "ligr"] = "plain"
    """`ligr` adds a sigmoid gate on each residual branch and makes the feed-forward a SwiGLU."""
    expansion: PositiveInt = 4
    """Width of the feed-forward layer, in multiples of `width`."""
    dropout: float = Field(default=0.2, ge=0, le=0.99)
    """Share of the inputs and of each residual branch that training drops, in steps of 1/256."""
    similarity: Cosine | Dot = Field(default=Cosine(), discriminator="kind")
    """How a query scores an item."""
    loss: SampledSoftmax | FullSoftmax = Field(default=SampledSoftmax(), discriminator="kind")
    """What the next item has to beat."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.heads ({self.heads}) must divide model.width ({self.width})")
        return self


ModelSettings = SASRecSettings
