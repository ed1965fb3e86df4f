"""Collecting a run's figures and handing them to its loggers."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import torch
from lightning_fabric.loggers import Logger
from torch import Tensor

from rec_pipeline.config.project import Project
from rec_pipeline.tables.base import Tables
from rec_pipeline.training.history import Validation
from rec_pipeline.training.memory import peak_memory
from rec_pipeline.training.stepping import Outcome
from rec_pipeline.training.tracking.weights import weight_figures


class Tracker:
    """Every rank has one, and only rank 0's has loggers."""

    def __init__(self, project: Project, loggers: Sequence[Logger], device: torch.device) -> None:
        self.every = project.tracking.log_every
        self._project, self._loggers, self._device = project, loggers, device
        self._sums: dict[str, float] = defaultdict(float)
        self._seconds: Counter[str] = Counter()
        for logger in loggers:
            logger.log_hyperparams(project.model_dump(mode="json"))

    def add(self, outcome: Outcome, waited: float) -> None:
        sums = {
            "steps": 1,
            "targets": outcome.targets,
            "loss": outcome.loss_sum,
            "norm": outcome.gradient_norm,
        }
        for name, value in sums.items():
            self._sums[name] += value
        self._seconds.update({"data": waited, **outcome.seconds})

    def log_training(self, step: int, rate_factor: float, diagnostics: Mapping[str, float]) -> None:
        """Logs the means over the steps since the last call."""
        sums, train = self._sums, self._project.train
        figures = {
            "train/loss": sums["loss"] / sums["targets"],
            "train/rate": train.optimizer.rate * rate_factor,
            "train/table_rate": train.table_optimizer.rate * rate_factor,
            "train/gradient_norm": sums["norm"] / sums["steps"],
            "train/targets_per_second": sums["targets"] / self._seconds.total(),
            "memory/peak_bytes": peak_memory(self._device),
        }
        figures |= {f"time/{phase}": seconds / sums["steps"] for phase, seconds in self._seconds.items()}
        self._log(figures | {f"train/{name}": value for name, value in diagnostics.items()}, step)
        self._sums.clear()
        self._seconds.clear()

    def log_validation(self, validation: Validation, dense: Mapping[str, Tensor], tables: Tables) -> None:
        """All ranks call this together."""
        figures = {f"validation/{name}": value for name, value in validation.metrics.items()}
        if self._project.tracking.loggers:
            self._log(figures | weight_figures(dense, tables, self._project.tracking), validation.step)
        for logger in self._loggers:
            logger.save()

    def _log(self, figures: dict[str, float], step: int) -> None:
        for logger in self._loggers:
            logger.log_metrics(figures, step)
