"""One optimizer step. The host waits for the device only to check each pass's loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from threading import Event
from time import perf_counter
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor

from rec_pipeline.config.train import TrainSettings
from rec_pipeline.errors import DivergedError
from rec_pipeline.tables.base import Lookup, Tables
from rec_pipeline.tables.readback import Readback
from rec_pipeline.training.batch import Step
from rec_pipeline.training.strategies.base import Strategy


@dataclass
class Outcome:
    """The result of a step. It is the same on every rank, except for `outputs` and `seconds`."""

    loss_sum: float = 0.0
    targets: int = 0
    gradient_norm: Readback = field(init=False)
    told_to_stop: bool = False
    outputs: Any = None
    """The model's outputs for this rank's last micro-batch."""
    seconds: dict[str, float] = field(default_factory=dict)
    """By phase: `forward`, `backward` and `update`."""


@dataclass(frozen=True)
class Stepper:
    fabric: Fabric
    strategy: Strategy
    tables: Tables
    table_rates: Mapping[str, float]
    settings: TrainSettings
    stop: Event
    """When any rank sets this, all ranks see `told_to_stop` in the same step."""
    _unchecked: dict[int, Readback] = field(default_factory=dict)
    """The gradient's norm, by step."""

    def take(self, step: Step, number: int, rate_factor: float) -> Outcome:
        """Takes one step. The loss is summed over all ranks and micro-batches, and divided by the targets."""
        outcome, clock = Outcome(), _Clock()
        self._seed(number)
        rates = {table: rate * rate_factor for table, rate in self.table_rates.items()}
        lookup = self.tables.lookup(step.lookups, rates, step.sent)
        for part in step.parts:
            with self.strategy.one_pass(last=part is step.parts[-1]):
                loss, outcome.outputs = self.strategy.forward(part, lookup)
                self._agree(loss, step.targets, outcome)
                self.check_gradient()
                _require_finite("loss", outcome.loss_sum, number)
                clock.charge("forward")
                # The strategy averages over the ranks, where a sum is wanted.
                self.strategy.backward(loss * (self.fabric.world_size / outcome.targets))
            clock.charge("backward")
        outcome.gradient_norm = self._unchecked[number] = Readback(self.strategy.update(rate_factor))
        self._update_tables(lookup)
        clock.charge("update")
        outcome.seconds = clock.seconds
        return outcome

    def check_gradient(self) -> None:
        """Of the last step. The next one does so anyway; call it before the weights are read or saved."""
        if self._unchecked:
            number, norm = self._unchecked.popitem()
            _require_finite("gradient", norm.read(), number)

    def _seed(self, number: int) -> None:
        """Reseeds this rank's generator from the step number, so a snapshot needs no generator state."""
        key = np.random.SeedSequence([self.settings.seed, number, self.fabric.global_rank])
        seed = int(key.generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.fabric.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _agree(self, loss: Tensor, targets: int, outcome: Outcome) -> None:
        shared = loss.detach().double()
        shared = torch.stack(
            [shared, *(torch.full_like(shared, own) for own in (targets, self.stop.is_set()))]
        )
        if self.fabric.world_size > 1:
            torch.distributed.all_reduce(shared)
        loss_sum, all_targets, stops = shared.tolist()
        outcome.targets = max(int(all_targets), 1)
        outcome.loss_sum += loss_sum
        outcome.told_to_stop = stops > 0

    def _update_tables(self, lookup: Lookup) -> None:
        limit = self.settings.table_optimizer.clip_value
        for rows in lookup.rows.values():
            assert rows.grad is not None
            rows.grad /= self.fabric.world_size
            if limit:
                rows.grad.clamp_(-limit, limit)
        self.tables.update(lookup)


class _Clock:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._since = perf_counter()

    def charge(self, phase: str) -> None:
        now = perf_counter()
        self.seconds[phase] = self.seconds.get(phase, 0.0) + now - self._since
        self._since = now


def _require_finite(what: str, value: float, number: int) -> None:
    if not math.isfinite(value):
        raise DivergedError(
            f"The {what} is {value} at step {number}, so training stops. No snapshot holds that step. "
            "Lower train.optimizer.rate or train.table_optimizer.rate, or set train.clip_norm."
        )
