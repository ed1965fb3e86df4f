"""Tables whose rows are pooled: each feature of an example is a bag of ids, and gives their weighted sum.

A lookup's ids are those of a `KeyedJaggedTensor`: `ids` and perhaps `weights`, feature after feature, and
`lengths` as `[features, examples]`. The features are in the order of the specs, and all ranks have equally
many examples. Its one entry of `rows` is `POOLED`, `[examples, features, width]`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import embedding_bag

from rec_pipeline.errors import PipelineError
from rec_pipeline.tables.base import Lookup, Pieces, Sent, Tables, advance
from rec_pipeline.tables.local import GradientSum, LocalTables
from rec_pipeline.tables.spec import Shard, TableSpec, by_collection

POOLED = "pooled"

Bags = Mapping[str, Tensor]


class Pool(Protocol):
    """Tables that share one lookup and one learning rate. It gets only the bags of its own features."""

    specs: Sequence[TableSpec]

    def send(self, bags: Bags) -> tuple[Any, Any] | None: ...

    def forward(self, bags: Bags, rate: float | None, sent: tuple[Any, Any] | None) -> Tensor: ...

    def backward(self, bags: Bags, output: Tensor, gradient: Tensor, rate: float) -> None: ...

    def weights(self) -> dict[str, Pieces]: ...

    def optimizer_state(self) -> dict[str, Pieces]: ...

    def plan(self) -> list[Shard]: ...


@dataclass
class _PooledLookup(Lookup):
    parts: list[tuple[Bags, Tensor]] = field(default_factory=list)
    """Each pool's bags and output."""


class BagTables(Tables):
    def __init__(self, specs: Sequence[TableSpec], device: torch.device, pools: Sequence[Pool]) -> None:
        super().__init__(specs, device)
        self._pools = pools
        self._table_of = [spec for spec in specs for _ in spec.features]
        self._limits = torch.tensor([spec.rows for spec in self._table_of])
        self._members = [
            [number for number, spec in enumerate(self._table_of) if spec in pool.specs] for pool in pools
        ]
        self._columns = [torch.tensor(members, device=device) for members in self._members]
        self._order = torch.cat(self._columns).argsort()

    @classmethod
    def local(cls, specs: Sequence[TableSpec], device: torch.device, optimizer: str) -> "BagTables":
        return cls(
            specs, device, [LocalPool(own, device, optimizer) for own in by_collection(specs).values()]
        )

    def check(self, ids: Bags) -> None:
        limits = _for_each_id(self._limits, ids)
        if (wrong := (ids["ids"] < 0) | (ids["ids"] >= limits)).any():
            place = wrong.nonzero()[0, 0]
            spec = self._table_of[int(torch.searchsorted(ids["lengths"].sum(1).cumsum(0), place, right=True))]
            raise PipelineError(
                f"Table {spec.name} has {spec.rows} rows, but row {int(ids['ids'][place])} was asked for."
            )

    def prepare(self, ids: Bags) -> dict[str, Bags]:
        """Each pool's bags, by the name of its first table."""
        self.check(ids)
        return {pool.specs[0].name: bags for pool, bags in zip(self._pools, self._divided(ids), strict=True)}

    def send(self, ids: Mapping[str, Bags]) -> Sent:
        sent = {name: pool.send(ids[name]) for name, pool in zip(ids, self._pools, strict=True)}
        return {name: own for name, own in sent.items() if own}

    def lookup(self, ids: Mapping[str, Bags], rates: Mapping[str, float], sent: Sent | None = None) -> Lookup:
        sent, parts = advance(advance(self.send(ids))) if sent is None else sent, []
        for pool, (name, bags) in zip(self._pools, ids.items(), strict=True):
            parts.append((bags, pool.forward(bags, rates.get(name), sent.get(name))))
        outputs = [output.detach() for _, output in parts]
        pooled = outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1).index_select(1, self._order)
        return _PooledLookup(ids, {POOLED: pooled.requires_grad_()}, rates, parts=parts)

    def update(self, lookup: Lookup) -> None:
        gradient = lookup.rows[POOLED].grad
        assert isinstance(lookup, _PooledLookup) and gradient is not None
        for pool, columns, (bags, output) in zip(self._pools, self._columns, lookup.parts, strict=True):
            if (rate := lookup.rates.get(pool.specs[0].name)) is not None:
                pool.backward(bags, output, gradient[:, columns] if len(self._pools) > 1 else gradient, rate)

    def weights(self) -> dict[str, Pieces]:
        return {name: pieces for pool in self._pools for name, pieces in pool.weights().items()}

    def optimizer_state(self) -> dict[str, Pieces]:
        return {name: pieces for pool in self._pools for name, pieces in pool.optimizer_state().items()}

    def plan(self) -> list[Shard]:
        return [shard for pool in self._pools for shard in pool.plan()]

    def _divided(self, bags: Bags) -> list[Bags]:
        if len(self._pools) == 1:
            return [dict(bags)]
        sizes = bags["lengths"].sum(1).tolist()
        by_feature = {key: bags[key].split(sizes) for key in bags if key != "lengths"}
        return [
            {key: torch.cat([own[number] for number in members]) for key, own in by_feature.items()}
            | {"lengths": bags["lengths"][members]}
            for members in self._members
        ]


class LocalPool:
    """Concatenates its tables into one local table, so a step costs the same for any number of tables."""

    _ALL = "all"

    def __init__(self, specs: Sequence[TableSpec], device: torch.device, optimizer: str) -> None:
        self.specs = specs
        self._bounds = [0, *accumulate(spec.rows for spec in specs)]
        self._table = LocalTables(
            [TableSpec(self._ALL, self._bounds[-1], specs[0].width, 0)], device, optimizer
        )
        [self._weights] = self._table.weights()[self._ALL].held.values()
        firsts = [first for first, spec in zip(self._bounds, specs, strict=False) for _ in spec.features]
        self._firsts = torch.tensor(firsts, device=device)
        self._sum: GradientSum | None = None

    def send(self, bags: Bags) -> None:
        return None

    def forward(self, bags: Bags, rate: float | None = None, sent: object = None) -> Tensor:
        lengths, rows = bags["lengths"], bags["ids"] + _for_each_id(self._firsts, bags)
        if rate is not None:
            self._sum = GradientSum(rows, len(self._weights))
        if _has_one_each(bags):
            return self._weights.index_select(0, rows.view_as(lengths).T.flatten()).view(*lengths.T.shape, -1)
        starts = lengths.flatten().cumsum(0) - lengths.flatten()
        pooled = embedding_bag(rows, self._weights, starts, mode="sum", per_sample_weights=bags["weights"])
        return pooled.view(*lengths.shape, -1).transpose(0, 1).contiguous()

    def backward(self, bags: Bags, output: Tensor, gradient: Tensor, rate: float) -> None:
        assert self._sum
        shares = gradient.transpose(0, 1).flatten(0, 1)
        if not _has_one_each(bags):
            shares = shares.repeat_interleave(bags["lengths"].flatten(), 0, output_size=len(bags["ids"]))
            shares *= bags["weights"].unsqueeze(1)
        self._table.apply(self._ALL, *self._sum(shares), rate)

    def weights(self) -> dict[str, Pieces]:
        return self._by_table(self._table.weights())

    def optimizer_state(self) -> dict[str, Pieces]:
        return self._by_table(self._table.optimizer_state())

    def plan(self) -> list[Shard]:
        ranks, [whole] = dist.get_world_size() if dist.is_initialized() else 1, self._table.plan()
        return [
            Shard(spec.name, whole.type, list(range(ranks)), whole.bytes * spec.rows // self._bounds[-1])
            for spec in self.specs
        ]

    def _by_table(self, state: Mapping[str, Pieces]) -> dict[str, Pieces]:
        return {
            spec.name: Pieces.whole(rows)
            for pieces in state.values()
            for whole in pieces.held.values()
            for spec, rows in zip(self.specs, whole.split([spec.rows for spec in self.specs]), strict=True)
        }


def _has_one_each(bags: Bags) -> bool:
    """Bags come without weights only if each holds exactly one id."""
    return "weights" not in bags


def _for_each_id(by_feature: Tensor, bags: Bags) -> Tensor:
    if _has_one_each(bags):
        return by_feature[:, None].expand_as(bags["lengths"]).flatten()
    return by_feature.repeat_interleave(bags["lengths"].sum(1), output_size=len(bags["ids"]))
