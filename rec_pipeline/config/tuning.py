"""The `tune` section: which settings to search, and where."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from rec_pipeline.config.base import Settings
from rec_pipeline.config.train import NOT_IN_VERSION


class Range(Settings):
    low: int | float | None = None
    """The least value. If it and `high` are both whole numbers, so are all values."""
    high: int | float | None = None
    """The greatest value."""
    log: bool = False
    """Search on a logarithmic scale."""
    choices: tuple[Any, ...] = ()
    """The values to choose from, in place of `low` and `high`."""

    @model_validator(mode="before")
    @classmethod
    def _a_list_is_choices(cls, given: object) -> object:
        return {"choices": given} if isinstance(given, list) else given

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if self.choices and self.low is None and self.high is None and not self.log:
            return self
        if self.choices or self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give either a list of choices, or low and high with low below high")
        if self.log and self.low <= 0:
            raise ValueError("a logarithmic range needs low above 0")
        return self


class TuneSettings(Settings):
    space: dict[str, Range] = Field(default={})
    """By setting, a range or a list: `{train.optimizer.rate: {low: 0.001, high: 0.01, log: true}}`."""
    trials: PositiveInt = 20
    """How many trials the search has in all, those of earlier starts included."""
    startup_trials: PositiveInt = 5
    """The first so many trials are drawn at random, and never pruned."""
    seed: NonNegativeInt = 0
    """Seeds the search."""

    @field_validator("space")
    @classmethod
    def _leaves_validation_alone(cls, space: dict[str, Range]) -> dict[str, Range]:
        for key in space:
            if not key.startswith(("model.", "train.")) or key == "train.early_stopping.metric":
                raise ValueError(
                    f"{key} cannot be searched: trials must share their validation users and metric, "
                    "so only other keys under model and train can"
                )
            if key.split(".")[1] in NOT_IN_VERSION:
                raise ValueError(f"{key} cannot be searched: it has no effect on training from scratch")
        return space
