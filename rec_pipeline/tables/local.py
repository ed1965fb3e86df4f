"""Tables as plain tensors, whole on every rank. They are the reference for the sharded ones."""

from collections.abc import Mapping, Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from rec_pipeline.tables.base import EPSILON, Lookup, Pieces, Sent, Tables
from rec_pipeline.tables.readback import Readback
from rec_pipeline.tables.spec import Shard, TableSpec


class GradientSum:
    """Adds up the gradients of equal ids over all ranks. Only rows in use are sent; all get equal results.

    Make it at the lookup. The number of distinct ids has then reached the host when the gradient is ready.
    """

    def __init__(self, ids: Tensor, rows: int) -> None:
        self._ids, self._places = ids, ids.new_empty(rows)
        self._is_shared = dist.is_initialized() and dist.get_world_size() > 1
        if self._is_shared:
            self._marks = ids.new_zeros(rows, dtype=torch.uint8).index_fill_(0, ids, 1)
            dist.all_reduce(self._marks, dist.ReduceOp.MAX)
        else:  # One place of each id, found without a sort.
            self._marks = self._places_in(ids) == torch.arange(len(ids), device=ids.device)
        self._count = Readback(self._marks.count_nonzero())

    def __call__(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """From a row of `gradient` for each id, to the distinct ids and their sums."""
        marked = self._marks.nonzero_static(size=int(self._count.read())).flatten()
        distinct = marked if self._is_shared else self._ids.index_select(0, marked)
        sums = gradient.new_zeros(len(distinct), gradient.shape[1])
        sums.scatter_add_(0, self._places_in(distinct)[:, None].expand_as(gradient), gradient)
        if self._is_shared:
            dist.all_reduce(sums)
        return distinct, sums

    def _places_in(self, others: Tensor) -> Tensor:
        places = torch.arange(len(others), device=others.device)
        return self._places.scatter_(0, others, places).index_select(0, self._ids)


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
        self._sums: dict[str, GradientSum] = {}

    def lookup(
        self, ids: Mapping[str, Tensor], rates: Mapping[str, float], sent: Sent | None = None
    ) -> Lookup:
        shared = [name for name in ids if name in rates and self._ranks > 1]
        self._sums = {name: GradientSum(ids[name], self.specs[name].rows) for name in shared}
        rows = {name: self._weights[name].index_select(0, ids[name]).requires_grad_() for name in ids}
        return Lookup(ids, rows, rates)

    def update(self, lookup: Lookup) -> None:
        for name, rate in lookup.rates.items():
            if name in self.specs:
                gradient = lookup.rows[name].grad
                assert gradient is not None
                ids, total = self._sums[name](gradient) if self._sums else (lookup.ids[name], gradient)
                self.apply(name, ids, total, rate)

    @torch.no_grad()
    def apply(self, name: str, ids: Tensor, gradient: Tensor, rate: float) -> None:
        """One optimizer step for distinct ids, on this rank."""
        if (all_squares := self._squares.get(name)) is not None:
            new = gradient.square() if all_squares.dim() == 2 else gradient.square().mean(1)
            squares = all_squares.index_select(0, ids).add_(new)
            all_squares.index_put_((ids,), squares)
            gradient = gradient / squares.sqrt_().add_(EPSILON).unsqueeze(-1).flatten(1)
        weights = self._weights[name]
        weights.index_put_((ids,), weights.index_select(0, ids).sub_(gradient, alpha=rate))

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
