"""The parts of the `train` section that shape an update: optimizers, parameter groups and schedules."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from rec_pipeline.config.base import Settings

Decay = Annotated[float, Field(ge=0, lt=1)]


class DenseOptimizer(Settings):
    kind: Literal["adamw", "deepspeed_adam", "sgd"] = "adamw"
    """`deepspeed_adam` is AdamW by DeepSpeed's own kernels, and needs that strategy."""
    rate: PositiveFloat = 0.002
    """The learning rate, before the schedule."""
    weight_decay: NonNegativeFloat = 0.0
    """Each step shrinks the weights by `rate` times this share."""
    betas: tuple[Decay, Decay] = (0.9, 0.98)
    """Decay of Adam's two moments."""


class TableOptimizer(Settings):
    kind: Literal["rowwise_adagrad", "adagrad", "sgd"] = "rowwise_adagrad"
    """Updates only the rows that a batch used. In sharded tables fbgemm fuses it into the backward pass."""
    rate: PositiveFloat = 0.03
    """The learning rate, before the schedule."""
    clip_value: PositiveFloat | None = None
    """Clamps each element of the gradient that a rank sends to a table."""

    @field_validator("kind", mode="before")
    @classmethod
    def _refuse_adam(cls, kind: object) -> object:
        if kind in ("adam", "adamw"):
            raise ValueError("fbgemm's fused Adam does not run on a CPU; use rowwise_adagrad, adagrad or sgd")
        return kind


class ParameterGroup(Settings):
    prefix: str
    """Start of the parameters' names, such as `encoder.blocks.0`; a table is named `tables.NAME`."""
    rate_multiplier: PositiveFloat = 1.0
    """Multiplies their learning rate."""
    weight_decay: NonNegativeFloat | None = None
    """Replaces the optimizer's weight decay; not for tables."""
    frozen: bool = False
    """Keeps them as they are."""


class _Schedule(Settings):
    warmup_steps: NonNegativeInt = 0
    """The rates rise linearly over this many steps."""


class ConstantSchedule(_Schedule):
    kind: Literal["constant"] = "constant"
    """The rates stay as set."""


class DecaySchedule(_Schedule):
    kind: Literal["linear", "cosine"]
    """After the warm-up, the rates fall until the last planned step."""
    final_factor: float = Field(default=0.0, ge=0, le=1)
    """Share of the rates that is left at the end."""


class PiecewiseSchedule(_Schedule):
    kind: Literal["piecewise"]
    """The rates change at set steps."""
    factors: dict[PositiveInt, NonNegativeFloat] = Field(min_length=1)
    """After so many steps, the rates are multiplied by this factor: `{1000: 0.1, 2000: 0.01}`."""


Schedule = ConstantSchedule | DecaySchedule | PiecewiseSchedule
