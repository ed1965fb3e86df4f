"""The interface between the training loop and a task."""

from collections.abc import Generator, Mapping
from typing import Any, Protocol

import pyarrow as pa
from torch import Tensor, nn

from rec_pipeline.tables.base import Tables
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.training.batch import Step


class Trainable(Protocol):
    """One rank's view of a model and its data."""

    tables: list[TableSpec]
    steps_per_epoch: int
    min_gain: float
    """The default of `train.early_stopping.min_gain`."""

    def model(self) -> nn.Module:
        """The dense part and the loss, for a single device.

        It is called with one of a step's parts and the step's `Lookup`, and returns the sum of the
        part's losses and its outputs.
        """

    def row_ids(self, table: str) -> pa.ChunkedArray:
        """The original id of each row of a table. A warm start matches rows by it."""

    def blocks(self, model: nn.Module) -> list[nn.Module]:
        """The model's repeated layers, which can be compiled and recomputed one by one."""

    def steps(self, start: int) -> Generator[Step, None, None]:
        """Yields the batches after the first `start`. Each depends only on the settings and its number."""

    def diagnose(self, outputs: Any) -> dict[str, float]:
        """Figures that show whether the model learns. Raises `DivergedError` if it has collapsed."""

    def validate(self, weights: Mapping[str, Tensor], tables: Tables) -> dict[str, float]:
        """Metrics over all ranks, of which higher is better. All ranks call this together."""
