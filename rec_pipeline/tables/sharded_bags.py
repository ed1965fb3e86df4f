"""Pooled tables as TorchRec's sharded `EmbeddingBagCollection`, with fbgemm's fused optimizers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchrec import KeyedJaggedTensor

from rec_pipeline.config.compute import ShardingSettings
from rec_pipeline.tables.bags import Bags, BagTables, LocalPool, Pool
from rec_pipeline.tables.base import Pieces
from rec_pipeline.tables.sharded import Collection, is_pipelined, shard
from rec_pipeline.tables.spec import Shard, TableSpec, by_collection


def sharded_bags(
    specs: Sequence[TableSpec], device: torch.device, optimizer: str, settings: ShardingSettings
) -> BagTables:
    copied, collections = shard(specs, device, optimizer, settings)
    pools: list[Pool] = [LocalPool(own, device, optimizer) for own in by_collection(copied).values()]
    tables = BagTables(specs, device, pools + [_ShardedPool(one) for one in collections.values()])
    tables.sharded, tables.pipelined = True, is_pipelined(device, settings)
    return tables


class _ShardedPool:
    def __init__(self, collection: Collection) -> None:
        self.specs, self._collection = collection.specs, collection
        self._features = [feature for spec in self.specs for feature in spec.features]
        self._order: Tensor | None = None

    def send(self, bags: Bags) -> tuple[Any, Any]:
        lengths = bags["lengths"]
        return self._collection.send(
            KeyedJaggedTensor(
                self._features,
                bags["ids"],
                weights=bags.get("weights"),
                lengths=lengths.flatten(),
                stride=lengths.shape[1],
            )
        )

    def forward(self, bags: Bags, rate: float | None, sent: tuple[Any, Any] | None) -> Tensor:
        assert sent
        pooled = self._collection.compute(sent, rate)
        if self._order is None:
            order = [pooled.keys().index(feature) for feature in self._features]
            self._order = torch.tensor(order, device=self._collection.device)
        return pooled.values().view(bags["lengths"].shape[1], len(self._features), -1)[:, self._order]

    def backward(self, bags: Bags, output: Tensor, gradient: Tensor, rate: float) -> None:
        output.backward(gradient)

    def weights(self) -> dict[str, Pieces]:
        return self._collection.weights()

    def optimizer_state(self) -> dict[str, Pieces]:
        return self._collection.optimizer_state()

    def plan(self) -> list[Shard]:
        return self._collection.plan()
