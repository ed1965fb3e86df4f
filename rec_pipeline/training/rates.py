"""Learning rates: the schedule, and the parameter groups of `train.groups`."""

import math
import re
from collections.abc import Iterable
from typing import Any

from torch import nn

from rec_pipeline.config.optimization import DecaySchedule, ParameterGroup, PiecewiseSchedule, Schedule
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.errors import InputError


def schedule_factor(schedule: Schedule, done: int, planned: int) -> float:
    """The factor on all learning rates in the next step, after `done` of the `planned` steps."""
    factor = min((done + 1) / max(schedule.warmup_steps, 1), 1.0)
    if isinstance(schedule, PiecewiseSchedule):
        passed = [step for step in schedule.factors if step <= done]
        return factor * schedule.factors[max(passed)] if passed else factor
    if isinstance(schedule, DecaySchedule) and done >= schedule.warmup_steps:
        gone = (done - schedule.warmup_steps) / (planned - schedule.warmup_steps)
        left = 1 - gone if schedule.kind == "linear" else (1 + math.cos(math.pi * gone)) / 2
        return schedule.final_factor + (1 - schedule.final_factor) * left
    return factor


def table_parameter(table: str) -> str:
    """A table's name among the parameters."""
    return f"tables.{table}"


def _outline(names: list[str]) -> list[str]:
    """The parameter names, with repeated layers represented by the first."""
    return [name for name in names if not re.search(r"\.[1-9]\d*\.", name)]


class Groups:
    """`train.groups`, applied to one model and its tables."""

    def __init__(self, settings: TrainSettings, model: nn.Module, tables: Iterable[str]) -> None:
        self._settings = settings
        self._parameters = dict(model.named_parameters())
        self._tables = list(tables)
        names = [*self._parameters, *map(table_parameter, self._tables)]
        for group in settings.groups:
            if not any(name.startswith(group.prefix) for name in names):
                raise InputError(
                    f"train.groups: no parameter's name starts with {group.prefix!r}. "
                    f"The names are {', '.join(_outline(names))}."
                )
            if group.weight_decay and not any(name.startswith(group.prefix) for name in self._parameters):
                raise InputError(
                    f"train.groups: {group.prefix!r} names only tables, which take no weight_decay."
                )
        if all(self._group_of(name).frozen for name in names):
            raise InputError("train.groups freezes every parameter, so there is nothing to train.")
        for name, parameter in self._parameters.items():
            if self._group_of(name).frozen:
                parameter.requires_grad_(False)

    def dense(self) -> list[dict[str, Any]]:
        """Parameter groups for a torch optimizer. `base_lr` is the rate before the schedule."""
        optimizer = self._settings.optimizer
        members: dict[ParameterGroup, list[nn.Parameter]] = {}
        for name, parameter in self._parameters.items():
            if parameter.requires_grad:
                members.setdefault(self._group_of(name), []).append(parameter)
        return [
            {
                "params": parameters,
                "lr": optimizer.rate * group.rate_multiplier,
                "base_lr": optimizer.rate * group.rate_multiplier,
                "weight_decay": optimizer.weight_decay if group.weight_decay is None else group.weight_decay,
            }
            for group, parameters in members.items()
        ]

    def table_rates(self) -> dict[str, float]:
        """The learning rate of each table that is not frozen, before the schedule's factor."""
        groups = {table: self._group_of(table_parameter(table)) for table in self._tables}
        rate = self._settings.table_optimizer.rate
        return {table: rate * group.rate_multiplier for table, group in groups.items() if not group.frozen}

    def _group_of(self, name: str) -> ParameterGroup:
        matching = [group for group in self._settings.groups if name.startswith(group.prefix)]
        return max(matching, key=lambda group: len(group.prefix), default=ParameterGroup(prefix=""))
