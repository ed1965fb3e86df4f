"""The `model` section of a ranker."""

from typing import ClassVar, Literal

from pydantic import Field, PositiveInt

from rec_pipeline.config.base import Settings
from rec_pipeline.config.tasks import RANKING, TaskTraits


class _Ranker(Settings):
    task: ClassVar[TaskTraits] = RANKING

    width: PositiveInt = Field(default=16, multiple_of=4)
    """In a ranker, the length of a category's vector."""
    tower: tuple[PositiveInt, ...] = (64,)
    """Hidden layers of each label's own network."""
    dropout: float = Field(default=0.0, ge=0, le=0.99)
    """In a ranker, the share of each hidden layer's outputs that training drops."""


class MaskNetSettings(_Ranker):
    kind: Literal["masknet"] = "masknet"
    """Blocks that multiply their input by a mask made from all features."""
    arrangement: Literal["parallel", "serial"] = "parallel"
    """All blocks mask the features, or each the output of the one before."""
    blocks: PositiveInt = 2
    """Number of MaskNet's blocks."""
    mask_width: PositiveInt = 128
    """Width of the hidden layer that makes a block's mask."""
    block_width: PositiveInt = 128
    """Width of a block's output."""


class DLRMSettings(_Ranker):
    kind: Literal["dlrm"] = "dlrm"
    """Dot products between all pairs of features."""
    bottom: tuple[PositiveInt, ...] = (64,)
    """Hidden layers that bring the dense features to `width`."""
    top: tuple[PositiveInt, ...] = (256, 128)
    """Layers over the products."""


class DCNSettings(_Ranker):
    kind: Literal["dcn"] = "dcn"
    """DCN-v2: cross layers, and plain ones on top of them."""
    cross_layers: PositiveInt = 2
    """Each raises the order of the products between features by one."""
    rank: PositiveInt | None = None
    """Rank of a cross layer's matrix; by default full."""
    top: tuple[PositiveInt, ...] = (256, 128)
    """Layers over the products."""


RankerSettings = MaskNetSettings | DLRMSettings | DCNSettings
