"""The interface behind which a model's embedding tables live, whether copied to each rank or sharded.

Tables are not part of the model's module. A step looks its rows up once, hands them to the model as
leaves, and gives their gradients back. So accumulation is exact and nothing is written before the
loss is known to be finite, even though fbgemm's optimizers run inside a backward pass.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rec_pipeline.errors import PipelineError
from rec_pipeline.tables.spec import Shard, TableSpec

EPSILON = 1e-8
"""Added to the root of Adagrad's sum of squares."""

Sent = dict[str, tuple[Any, Any]]
"""By table: TorchRec's context of a lookup, and the ids that reached this rank or their awaitable."""

_SEEDED_ROWS = 16_384
_DRAWN_NUMBERS = 2**20


@dataclass(frozen=True)
class Pieces:
    """This rank's shards of a tensor: views of the live memory, keyed by their offsets in the whole."""

    shape: tuple[int, ...]
    held: dict[tuple[int, ...], Tensor]
    replicated: bool = False
    """Whether every rank holds the same values."""

    @classmethod
    def whole(cls, tensor: Tensor) -> "Pieces":
        return cls(tuple(tensor.shape), {(0,) * tensor.dim(): tensor}, replicated=True)


@dataclass
class Lookup:
    """The rows that one step uses."""

    ids: Mapping[str, Any]
    """By table: distinct row numbers, int64 `[n]`."""
    rows: dict[str, Tensor]
    """By table: fp32 `[n, width]`, leaves that collect gradients."""
    rates: Mapping[str, float]
    """The learning rates of the tables that this step updates."""
    outputs: dict[str, Tensor] = field(default_factory=dict)
    """The same rows, still attached to the fused optimizer of a sharded table."""


def advance(sending: Sent) -> Sent:
    """Waits for a round of the exchange that `Tables.send` began. There are two: the counts, and the ids."""
    return {name: (context, pending.wait()) for name, (context, pending) in sending.items()}


class Tables(ABC):
    """All ranks call `lookup` and `update` together, with the same tables but ids of their own.

    Neither waits for the device. What must be read of the ids is read in `prepare`, on the host.
    """

    def __init__(self, specs: Sequence[TableSpec], device: torch.device) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self.device = device

    sharded = False
    pipelined = False
    """Whether the loop should call `send` ahead of `lookup`, on a stream of its own."""

    def prepare(self, ids: Mapping[str, Tensor]) -> dict[str, Any]:
        """The ids as `send` and `lookup` take them. Raises `PipelineError` for one that is not a row."""
        self.check(ids)
        return dict(ids)

    def send(self, ids: Mapping[str, Any]) -> Sent:
        """Starts sending the ids to the ranks that own their rows. It reads no weight, so can run ahead."""
        return {}

    @abstractmethod
    def lookup(self, ids: Mapping[str, Any], rates: Mapping[str, float], sent: Sent | None = None) -> Lookup:
        """`rates` are those of the tables that `update` is to change. fbgemm needs them this early."""

    @abstractmethod
    def update(self, lookup: Lookup) -> None:
        """One optimizer step on the sum of all ranks' `lookup.rows[name].grad`."""

    @abstractmethod
    def weights(self) -> dict[str, Pieces]: ...

    @abstractmethod
    def optimizer_state(self) -> dict[str, Pieces]:
        """Adagrad's sums of squares by table; nothing under SGD."""

    @abstractmethod
    def plan(self) -> list[Shard]: ...

    def read(self, table: str, ids: Tensor) -> Tensor:
        """Rows for scoring, without gradients."""
        with torch.no_grad():
            return self.lookup(self.prepare({table: ids}), {}).rows[table].detach()

    def check(self, ids: Mapping[str, Tensor]) -> None:
        """Refuses ids out of range. fbgemm would return row 0, and torch would wrap a negative id."""
        for name, wanted in ids.items():
            if len(wanted):
                low, high = (int(bound) for bound in torch.aminmax(wanted))
                if low < 0 or high >= self.specs[name].rows:
                    raise PipelineError(
                        f"Table {name} has {self.specs[name].rows} rows, "
                        f"but row {low if low < 0 else high} was asked for."
                    )

    def initialize(self, seed: int) -> None:
        """A row's first weights depend on the seed, the table's name and the row, never on the sharding."""
        for name, pieces in self.weights().items():
            for (row, column), piece in pieces.held.items():
                done = 0
                for block in _seeded_rows(self.specs[name], seed, row, row + len(piece)):
                    piece[done : done + len(block)] = block[:, column : column + piece.shape[1]]
                    done += len(block)


def _seeded_rows(spec: TableSpec, seed: int, start: int, stop: int) -> Iterator[Tensor]:
    for first in range(start - start % _SEEDED_ROWS, stop, _SEEDED_ROWS):
        random = np.random.default_rng([seed, zlib.crc32(spec.name.encode()), first])
        end, size = min(first + _SEEDED_ROWS, stop), max(_DRAWN_NUMBERS // spec.width, 1)
        for row in range(first, end, size):
            block = random.standard_normal((min(size, end - row), spec.width), dtype=np.float32)
            yield torch.from_numpy(block[max(start - row, 0) :]).mul_(spec.deviation)
