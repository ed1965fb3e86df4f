"""Asking TorchRec's planner where each table goes."""

import logging
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, EmbeddingCollection, EmbeddingConfig
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import PlannerError, Stats
from torchrec.distributed.types import ShardingPlan
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

from rec_pipeline.config.compute import ShardingSettings
from rec_pipeline.errors import InputError
from rec_pipeline.tables.base import EPSILON
from rec_pipeline.tables.spec import TableSpec, by_collection

_OPTIMIZERS = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad, "rowwise_adagrad": RowWiseAdagrad}

# It warns that "the job will fail" for any topology that is stated, as ours is, and not detected.
logging.getLogger("torchrec.distributed.planner.types").setLevel(logging.ERROR)


def declare(specs: Sequence[TableSpec], optimizer: str) -> nn.ModuleDict:
    """Collections on the meta device. Each can have its own width and rate."""
    collections, meta = nn.ModuleDict(), torch.device("meta")
    for name, members in by_collection(specs).items():
        configs = [
            (EmbeddingBagConfig if spec.features else EmbeddingConfig)(
                name=spec.name,
                num_embeddings=spec.rows,
                embedding_dim=spec.width,
                feature_names=list(spec.features) or [spec.name],
            )
            for spec in members
        ]
        if members[0].features:
            collections[name] = EmbeddingBagCollection(configs, is_weighted=members[0].weighted, device=meta)
        else:
            collections[name] = EmbeddingCollection(configs, device=meta)
    options = {} if optimizer == "sgd" else {"eps": EPSILON}
    apply_optimizer_in_backward(_OPTIMIZERS[optimizer], collections.parameters(), {"lr": 1.0, **options})
    return collections


def sharders() -> list[Any]:
    return [EmbeddingCollectionSharder(), EmbeddingBagCollectionSharder()]


@dataclass(frozen=True)
class Devices:
    """The devices to plan for, one for each rank."""

    kind: str
    nodes: int
    per_node: int
    memory: int
    """The memory of each device, in bytes."""

    @property
    def count(self) -> int:
        return self.nodes * self.per_node

    def usable(self, settings: ShardingSettings) -> int:
        return int(self.memory * (1 - settings.reserve))


@dataclass(frozen=True)
class PlannedShard:
    table: str
    type: str
    rank: int
    rows: int
    columns: int
    bytes: int
    """The planner's estimate: weights, optimizer state, and the buffers of a lookup of 512 ids."""


def plan_tables(
    specs: Sequence[TableSpec], optimizer: str, settings: ShardingSettings, device: torch.device, ranks: int
) -> ShardingPlan:
    """The sharding plan for the running process group."""
    per_node = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
    memory = settings.memory_per_rank or device_memory(device, per_node)
    return _plan(specs, optimizer, settings, Devices(device.type, ranks // per_node, per_node, memory))[0]


def plan_shards(
    specs: Sequence[TableSpec], optimizer: str, settings: ShardingSettings, devices: Devices
) -> list[PlannedShard]:
    """The shards that `plan_tables` would choose on these devices, which need not exist."""
    return _plan(specs, optimizer, settings, devices)[1]


def _plan(
    specs: Sequence[TableSpec], optimizer: str, settings: ShardingSettings, devices: Devices
) -> tuple[ShardingPlan, list[PlannedShard]]:
    if unknown := sorted(settings.pinned.keys() - {spec.name for spec in specs}):
        names = ", ".join(spec.name for spec in specs)
        raise InputError(
            f"compute.sharding.pinned names {unknown[0]!r}, but the model's tables are: {names}."
        )
    usable, chosen = devices.usable(settings), _ChosenShards()
    planner = EmbeddingShardingPlanner(
        topology=Topology(
            world_size=devices.count,
            local_world_size=devices.per_node,
            compute_device=devices.kind,
            hbm_cap=usable if devices.kind == "cuda" else None,
            ddr_cap=usable if devices.kind == "cpu" else None,
        ),
        constraints={spec.name: _constraints(spec, settings, devices) for spec in specs},
        # The planner's own reservations leave host memory alone, so ours is taken off the caps above.
        storage_reservation=FixedPercentageStorageReservation(percentage=0.0),
        stats=chosen,
    )
    try:
        return planner.plan(declare(specs, optimizer), sharders()), chosen.shards
    except PlannerError:
        size = sum(spec.rows * spec.width * 4 for spec in specs)
        raise InputError(
            f"TorchRec's planner cannot fit {size / 2**20:,.0f} MiB of tables and their optimizer state on "
            f"{devices.count} rank(s) with {usable / 2**20:,.0f} MiB each. Raise compute.ranks or "
            "compute.sharding.memory_per_rank, or allow row_wise sharding."
        ) from None


class _ChosenShards(Stats):
    """Captures the chosen shards. The planner exposes its size estimates only through `Stats`."""

    shards: list[PlannedShard]

    def log(self, *, best_plan: list[Any], **_: Any) -> None:
        self.shards = [
            PlannedShard(
                table=option.name,
                type=option.sharding_type,
                rank=shard.rank,
                rows=shard.size[0],
                columns=shard.size[1],
                bytes=shard.storage.hbm + shard.storage.ddr,
            )
            for option in best_plan
            for shard in option.shards
        ]


def _constraints(spec: TableSpec, settings: ShardingSettings, devices: Devices) -> ParameterConstraints:
    types: Sequence[str] = settings.types_for(spec.name, spec.width, devices.kind)
    others = [one for one in types if one != "row_wise"]
    if spec.features and devices.kind == "cpu" and not (types := others):
        raise InputError(
            f"TorchRec cannot pool the table {spec.name} row-wise on a CPU. Allow table_wise or column_wise."
        )
    # Row-wise, the ranks in turn take equal blocks. fbgemm crashes if the last rank is left with no row.
    if math.ceil(spec.rows / devices.count) * (devices.count - 1) >= spec.rows:
        types = others or ["table_wise"]
    if "column_wise" in types and spec.width % (4 * settings.column_shards):
        raise InputError(
            f"Table {spec.name} is {spec.width} wide, which compute.sharding.column_shards="
            f"{settings.column_shards} does not cut into multiples of 4."
        )
    return ParameterConstraints(
        sharding_types=list(types),
        compute_kernels=["fused", "dense"] if "data_parallel" in types else ["fused"],
        min_partition=spec.width // settings.column_shards if "column_wise" in types else None,
    )


def device_memory(device: torch.device, ranks_here: int) -> int:
    """A GPU's memory in bytes, or on a CPU one rank's share of the host's or container's memory."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory // ranks_here
