"""The interface between the loop and a strategy."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from torch import Tensor, nn

from rec_pipeline.tables.base import Lookup, Pieces
from rec_pipeline.training.batch import Batch

ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")


def frozen_names(model: nn.Module) -> set[str]:
    return {name for name, parameter in model.named_parameters() if not parameter.requires_grad}


class Strategy(Protocol):
    """All ranks call each method together."""

    frozen: set[str]
    """The parameters that are not trained. They start the same every time, so snapshots leave them out."""

    def one_pass(self, last: bool) -> AbstractContextManager[object]:
        """The context for one micro-batch's forward and backward pass."""

    def forward(self, batch: Batch, lookup: Lookup) -> tuple[Tensor, Any]: ...

    def backward(self, loss: Tensor) -> None:
        """Gradients add up over a step's passes, and are averaged over the ranks."""

    def update(self, rate_factor: float) -> Tensor:
        """Clips and applies the gradients, and returns their norm before clipping."""

    def weights(self) -> dict[str, Tensor]:
        """The whole dense model in fp32, as a `state_dict`."""

    def state(self) -> dict[str, Pieces]:
        """`weights/NAME` and `MOMENT/NAME` for each trained parameter: the same keys under every strategy."""

    def restore(self, state: Mapping[str, Pieces], steps: int) -> None:
        """Loads `state`, which has the form that `state()` returns and was saved after `steps` steps."""
