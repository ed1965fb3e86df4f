"""`plan`: where the tables would go on a stated cluster. Nothing is allocated or trained."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from decimal import Decimal
from itertools import groupby
from typing import TYPE_CHECKING, Any

import torch
from rich import box
from rich.table import Table

from rec_pipeline.cli.terminal import out
from rec_pipeline.config.compute import ComputeSettings, ShardingSettings
from rec_pipeline.config.launchers import ClusterLauncher
from rec_pipeline.config.placement import place
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.errors import InputError
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tasks.registry import TASKS

if TYPE_CHECKING:
    from rec_pipeline.tables.planning import Devices, PlannedShard

_MOST_ROWS = 10**13
_MOST_DEVICES = 2**14


def plan_cluster(
    project: Project, rows: Sequence[str], nodes: int | None, gpus: int | None
) -> dict[str, Any]:
    """What `plan --json` prints."""
    specs, optimizer = _sized_tables(project, rows), project.train.table_optimizer.kind
    try:
        from rec_pipeline.tables.planning import plan_shards
    except (ImportError, OSError, RuntimeError, AttributeError):  # fbgemm's load failures.
        raise InputError("`plan` needs TorchRec, which does not load. Run `rec-pipeline doctor`.") from None
    devices, sharding = _devices(project.compute, nodes, gpus), _sharding(project.compute, specs)
    shards = [_sizes(shard, optimizer) for shard in plan_shards(specs, optimizer, sharding, devices)]
    tables = []
    for spec in specs:
        own = [shard for shard in shards if shard["table"] == spec.name]
        tables.append({"name": spec.name, "rows": spec.rows, "width": spec.width, "type": own[0]["type"]})
        tables[-1]["shards"] = [
            {key: shard[key] for key in shard if key not in ("table", "type")} for shard in own
        ]
    ranks = [
        {"rank": rank, "node": rank // devices.per_node, "weight_bytes": 0, "optimizer_bytes": 0, "bytes": 0}
        for rank in range(devices.count)
    ]
    for shard in shards:
        for size in ("weight_bytes", "optimizer_bytes", "bytes"):
            ranks[shard["rank"]][size] += shard[size]
    return {
        "devices": asdict(devices) | {"usable": devices.usable(sharding)},
        "tables": tables,
        "ranks": ranks,
    }


def _sized_tables(project: Project, given: Sequence[str]) -> list[TableSpec]:
    task, named = project.task, {text.rpartition("=")[0] for text in given} - {""}
    datasets = [
        dataset
        for dataset in Store(project.store).all("dataset")
        if dataset.settings.get("task", RETRIEVAL.name) == task.name
    ]
    declared = TASKS[task.name].tables(project, datasets[-1] if datasets else None, named)
    if not (specs := {spec.name: spec for spec in declared}):
        raise InputError(f"model.kind={project.model.kind} has no table, so there is nothing to shard.")
    stated = dict(_parse_rows(text, list(specs)) for text in given)
    sized = [replace(spec, rows=stated.get(name, spec.rows)) for name, spec in specs.items()]
    for spec in sized:
        if not spec.rows:
            raise InputError(f"{project.store} has no dataset to count rows in. Give --rows {spec.name}=N.")
    return sized


def _parse_rows(text: str, tables: list[str]) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if (name := name or (tables[0] if len(tables) == 1 else "")) not in tables:
        raise InputError(f"--rows {text} names no table. The model's tables are: {', '.join(tables)}.")
    with suppress(ArithmeticError):
        if 1 <= (rows := Decimal(number)) <= _MOST_ROWS and rows == int(rows):
            return name, int(rows)
    raise InputError(f"--rows takes a whole number from 1 to 1e13, such as 5000000 or 1e9, not {number!r}.")


def _devices(compute: ComputeSettings, nodes: int | None, gpus: int | None) -> "Devices":
    """The devices to plan for. Options that were not given come from the `compute` settings."""
    from rec_pipeline.tables.planning import Devices, device_memory

    placement, cluster = place(compute), compute.launcher
    kind = placement.device if gpus is None else "cuda" if gpus else "cpu"
    per_node = gpus or (placement.ranks_per_node if kind == placement.device else 1)
    if (nodes or placement.nodes) * per_node > _MOST_DEVICES:
        raise InputError(f"`plan` takes up to {_MOST_DEVICES:,} devices.")
    memory: int | None = compute.sharding.memory_per_rank
    if not memory and isinstance(cluster, ClusterLauncher):
        memory = cluster.memory_per_node // per_node if cluster.memory_per_node and kind == "cpu" else None
    elif not memory and nodes is None and gpus is None:
        memory = device_memory(torch.device(kind), per_node)
    if not memory:
        raise InputError("State each device's memory: --memory 80GiB, or compute.sharding.memory_per_rank.")
    return Devices(kind, nodes or placement.nodes, per_node, int(memory))


def _sharding(compute: ComputeSettings, specs: Sequence[TableSpec]) -> ShardingSettings:
    """The sharding settings. Local tables are planned as data-parallel, since each rank has a full copy."""
    if compute.tables != "local" and compute.strategy in ("auto", "torchrec"):
        return compute.sharding
    return compute.sharding.model_copy(update={"pinned": {spec.name: "data_parallel" for spec in specs}})


def _sizes(shard: "PlannedShard", optimizer: str) -> dict[str, Any]:
    sums_per_row = {"sgd": 0, "rowwise_adagrad": 1, "adagrad": shard.columns}[optimizer]
    sizes = {"weight_bytes": 4 * shard.rows * shard.columns, "optimizer_bytes": 4 * shard.rows * sums_per_row}
    return asdict(shard) | sizes


def show_plan(result: Mapping[str, Any]) -> None:
    devices = result["devices"]
    kind = "GPU" if devices["kind"] == "cuda" else "CPU rank"
    out.print(
        f"{devices['nodes']} node(s) of {devices['per_node']} {kind}(s), "
        f"each with {_size(devices['memory'])}, of which tables may take {_size(devices['usable'])}.",
        soft_wrap=True,
    )
    tables = Table("table", "rows", "width", "sharding", "shards", "largest shard", box=box.SIMPLE_HEAD)
    for table in result["tables"]:
        rows, columns = max((shard["rows"], shard["columns"]) for shard in table["shards"])
        shape = (f"{table['rows']:,}", str(table["width"]))
        tables.add_row(
            table["name"], *shape, table["type"], str(len(table["shards"])), f"{rows:,} x {columns}"
        )
    memory = Table("ranks", "nodes", "weights", "optimizer", "with buffers", "of memory", box=box.SIMPLE_HEAD)

    def figures(rank: Mapping[str, int]) -> tuple[str, ...]:
        sizes = (_size(rank[size]) for size in ("weight_bytes", "optimizer_bytes", "bytes"))
        return (*sizes, f"{rank['bytes'] / devices['memory']:.1%}")

    for shown, alike in groupby(result["ranks"], figures):
        ranks = list(alike)
        memory.add_row(*(_span(ranks[0][key], ranks[-1][key]) for key in ("rank", "node")), *shown)
    out.print(tables, memory)
    out.print("Sizes are for each rank. The dense model and its activations come on top.")


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:,.2f} {' KMGT'[power]}iB" if power else f"{count} B"
