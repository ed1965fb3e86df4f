"""Collecting a run's figures and handing them to its loggers."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from lightning_fabric.loggers import Logger
from torch import Tensor

from rec_pipeline.config.project import Project
from rec_pipeline.tables.base import Tables
from rec_pipeline.tables.readback import Readback
from rec_pipeline.training.history import Validation
from rec_pipeline.training.memory import peak_memory
from rec_pipeline.training.stepping import Outcome
from rec_pipeline.training.tracking.weights import weight_figures


class Tracker:
    """Every rank has one, and only rank 0's has loggers."""

    def __init__(self, project: Project, loggers: Sequence[Logger], device: torch.device) -> None:
        self.every = project.tracking.log_every
        self._project, self._loggers, self._device = project, loggers, device
        self._steps: list[tuple[int, float, Readback]] = []
        self._seconds: Counter[str] = Counter()
        for logger in loggers:
            logger.log_hyperparams(project.model_dump(mode="json"))

    def add(self, outcome: Outcome, waited: float) -> None:
        self._steps.append((outcome.targets, outcome.loss_sum, outcome.gradient_norm))
        self._seconds.update({"data": waited, **outcome.seconds})

    def log_training(self, step: int, rate_factor: float, diagnostics: Mapping[str, float]) -> None:
        """Logs the means over the steps since the last call."""
        train, steps = self._project.train, len(self._steps)
        targets, losses, norms = zip(*self._steps, strict=True)
        figures = {
            "train/loss": sum(losses) / sum(targets),
            "train/rate": train.optimizer.rate * rate_factor,
            "train/table_rate": train.table_optimizer.rate * rate_factor,
            "train/gradient_norm": sum(norm.read() for norm in norms) / steps,
            "train/targets_per_second": sum(targets) / self._seconds.total(),
            "memory/peak_bytes": peak_memory(self._device),
        }
        figures |= {f"time/{phase}": seconds / steps for phase, seconds in self._seconds.items()}
        self._log(figures | {f"train/{name}": value for name, value in diagnostics.items()}, step)
        self._steps.clear()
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
