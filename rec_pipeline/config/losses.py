"""The parts of the `model` section that choose the similarity and the loss."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from rec_pipeline.config.base import Settings


class Cosine(Settings):
    kind: Literal["cosine"] = "cosine"
    """Item vectors and queries are brought to length 1, so a rare item is not held back by a short vector."""
    scale: PositiveFloat | Literal["learned"] = 12.0
    """Multiplies the cosines; a lower one holds back overfitting."""


class LearnedCosine(Cosine):
    scale: PositiveFloat | Literal["learned"] = "learned"
    """HLLM's default is a scale that is learned."""


class Dot(Settings):
    kind: Literal["dot"] = "dot"
    """A score is the plain dot product."""


class SampledSoftmax(Settings):
    kind: Literal["sampled_softmax"] = "sampled_softmax"
    """Each target competes with a sample of items that the whole batch shares, over all ranks."""
    negatives: PositiveInt = 512
    """Negatives drawn for a batch. An item that is drawn twice counts once."""
    sampling: Literal["uniform", "popularity", "in_batch"] = "uniform"
    """Drawn from the items, from the training events, or from the batch's own targets."""
    log_q: bool = True
    """Weigh each negative by the number of items that it stands for, so as to estimate the full softmax."""


class FullSoftmax(Settings):
    kind: Literal["softmax"] = "softmax"
    """Each target competes with the whole catalogue, which must fit on every rank."""


class GeneralizedBce(Settings):
    kind: Literal["gbce"] = "gbce"
    """Binary cross-entropy against uniform negatives, corrected for the overconfidence that they cause."""
    negatives: PositiveInt = 256
    """Negatives drawn for a batch."""
    calibration: float = Field(default=0.75, ge=0, le=1)
    """0 is plain binary cross-entropy, and 1 makes the scores' sigmoids probabilities."""


Loss = SampledSoftmax | FullSoftmax | GeneralizedBce
