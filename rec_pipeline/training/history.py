"""The training state other than tensors: the step, and statistics of each epoch and validation.

The step is also the position in the data and in the schedule, and it seeds each rank's random stream.
"""

import math
from statistics import median

from pydantic import BaseModel

from rec_pipeline.config.train import EarlyStopping


class Epoch(BaseModel):
    """Sums over the steps of one epoch, which may be unfinished."""

    steps: int = 0
    targets: int = 0
    loss_sum: float = 0.0
    seconds: float = 0.0
    """Includes data loading, but not validation or saving."""

    @property
    def loss(self) -> float:
        return self.loss_sum / self.targets


class Validation(BaseModel):
    step: int
    metrics: dict[str, float]


class Pace(BaseModel):
    epochs: int
    targets_per_epoch: int
    seconds_per_epoch: float


class History(BaseModel):
    step: int = 0
    """Optimizer steps done."""
    epochs: list[Epoch] = []
    validations: list[Validation] = []

    def best(self, metric: str) -> Validation:
        """The validation with the highest `metric`. The earliest wins a tie."""
        return max(self.validations, key=lambda validation: validation.metrics[metric])

    def out_of_patience(self, settings: EarlyStopping, steps_per_epoch: int, usual_gain: float) -> bool:
        if (
            settings.patience is None
            or not self.validations
            or self.step < settings.min_epochs * steps_per_epoch
        ):
            return False
        if self.validations[-1].step != self.step:
            return False
        gain, bar, waited = usual_gain if settings.min_gain is None else settings.min_gain, -math.inf, 0
        for score in (validation.metrics[settings.metric] for validation in self.validations):
            bar, waited = (score + gain * abs(score), 0) if score > bar else (bar, waited + 1)
        return waited >= settings.patience

    def pace(self, steps_per_epoch: int) -> Pace:
        """Medians over the whole epochs. Where there is none, the part of one is scaled up."""
        epochs = [epoch for epoch in self.epochs if epoch.steps == steps_per_epoch] or self.epochs
        scale = steps_per_epoch / epochs[0].steps
        return Pace(
            epochs=len(self.epochs),
            targets_per_epoch=round(median(epoch.targets for epoch in epochs) * scale),
            seconds_per_epoch=round(median(epoch.seconds for epoch in epochs) * scale, 4),
        )
