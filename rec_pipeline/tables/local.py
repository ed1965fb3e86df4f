"""Tables as plain tensors, whole on every rank. They are the reference for the sharded ones."""

from collections.abc import Mapping, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad

from rec_pipeline.tables.base import EPSILON, Lookup, Pieces, Sent, Tables
from rec_pipeline.tables.spec import Shard, TableSpec


class LocalTables(Tables):
    def __init__(self, specs: Sequence[TableSpec], device: torch.device, optimizer: str) -> None:
        super().__init__(specs, device)
        self._ranks = dist.get_world_size() if dist.is_initialized() else 1
        self._weights = {spec.name: torch.empty(spec.rows, spec.width, device=device) for spec in specs}
        self._squares = {
            name: torch.zeros_like(weights if optimizer == "adagrad" else weights[:, 0])
            for name, weights in self._weights.items()
            if optimizer != "sgd"
        }

    def lookup(
        self, ids: Mapping[str, Tensor], rates: Mapping[str, float], sent: Sent | None = None
    ) -> Lookup:
        self.check(ids)
        rows = {name: self._weights[name].index_select(0, ids[name]).requires_grad_() for name in ids}
        return Lookup(ids, rows, rates)

    def update(self, lookup: Lookup) -> None:
        for name, rate in lookup.rates.items():
            if name in self.specs:
                gradient = lookup.rows[name].grad
                assert gradient is not None
                self.apply(name, lookup.ids[name], gradient, rate)

    @torch.no_grad()
    def apply(self, name: str, ids: Tensor, gradient: Tensor, rate: float) -> None:
        """One optimizer step on the sum of all ranks' gradients for their distinct ids."""
        if self._ranks > 1:
            ids, gradient = self._sum_over_ranks(ids, gradient)
        if (all_squares := self._squares.get(name)) is not None:
            new = gradient.square() if all_squares.dim() == 2 else gradient.square().mean(1)
            squares = all_squares.index_select(0, ids).add_(new)
            all_squares.index_put_((ids,), squares)
            gradient = gradient / squares.sqrt_().add_(EPSILON).unsqueeze(-1).flatten(1)
        weights = self._weights[name]
        weights.index_put_((ids,), weights.index_select(0, ids).sub_(gradient, alpha=rate))

    def _sum_over_ranks(self, ids: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Sums gradients over the ranks. Only rows in use are sent, and all ranks get bit-equal results."""
        longest = torch.tensor(len(ids), device=self.device)
        dist.all_reduce(longest, dist.ReduceOp.MAX)
        gathered = ids.new_empty(self._ranks * int(longest))
        dist.all_gather_single(gathered, pad(ids, (0, int(longest) - len(ids)), value=-1))
        used = gathered[gathered >= 0].unique()
        total = gradient.new_zeros(len(used), gradient.shape[1])
        total.index_put_((torch.searchsorted(used, ids),), gradient)
        dist.all_reduce(total)
        return used, total

    def weights(self) -> dict[str, Pieces]:
        return {name: Pieces.whole(weights) for name, weights in self._weights.items()}

    def optimizer_state(self) -> dict[str, Pieces]:
        return {name: Pieces.whole(squares) for name, squares in self._squares.items()}

    def plan(self) -> list[Shard]:
        plan = []
        for name, weights in self._weights.items():
            size = weights.nbytes + (self._squares[name].nbytes if self._squares else 0)
            plan.append(Shard(name, "data_parallel", list(range(self._ranks)), size * self._ranks))
        return plan
