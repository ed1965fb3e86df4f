"""What a task hands to the loop for one optimizer step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from rec_pipeline.tables.base import Sent


@dataclass
class Batch:
    """A group of tensors that implements TorchRec's `Pipelineable`. Fields may nest in lists and dicts."""

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        return _apply(self, lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return _apply(self, Tensor.pin_memory)

    def record_stream(self, stream: torch.Stream) -> None:
        _apply(self, lambda tensor: tensor.record_stream(stream) if tensor.is_cuda else None)


@dataclass
class Step(Batch):
    """One rank's share of a global batch."""

    lookups: dict[str, Any]
    """By table: the distinct ids that the parts use. `Tables.prepare` may rearrange them."""
    parts: list[Batch]
    """The micro-batches. Every rank has the same number of them, though some may hold no target."""
    targets: int
    """The number of this rank's targets."""
    sending: Sent = field(default_factory=dict)
    """The exchanges of ids that are under way."""
    sent: Sent | None = None
    """Set if the ids have already been sent to the ranks that own their rows."""

    def record_stream(self, stream: torch.Stream) -> None:
        super().record_stream(stream)
        if stream.device.type == "cuda":
            for context, ids in (self.sent or {}).values():
                context.record_stream(stream)
                ids.record_stream(stream)


def _apply(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Batch):
        return type(value)(**_apply(vars(value), change))
    if isinstance(value, dict):
        return {key: _apply(member, change) for key, member in value.items()}
    if isinstance(value, list):
        return [_apply(member, change) for member in value]
    return value
