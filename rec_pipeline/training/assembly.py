"""Putting one rank's model, tables and strategy together from the settings."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from threading import Event

import torch
from lightning_fabric import Fabric
from safetensors.torch import load
from torch.utils.checkpoint import checkpoint

from rec_pipeline.config.compute import ShardingSettings
from rec_pipeline.config.gpus import fbgemm_obstacle
from rec_pipeline.config.project import Project
from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.bags import BagTables
from rec_pipeline.tables.base import Tables
from rec_pipeline.tables.local import LocalTables
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tables.stored import DENSE
from rec_pipeline.training.inheritance import inherit_tables
from rec_pipeline.training.rates import Groups
from rec_pipeline.training.stepping import Stepper
from rec_pipeline.training.strategies.base import Strategy
from rec_pipeline.training.strategies.replicated import Replicated
from rec_pipeline.training.task import Trainable

log = logging.getLogger(__name__)


def assemble(
    task: Trainable, project: Project, fabric: Fabric, stop: Event, parent: Artifact | None = None
) -> Stepper:
    train, compute = project.train, project.compute
    torch.manual_seed(train.seed)
    model = task.model().to(fabric.device)
    if parent:
        # A head that only one of them has starts afresh, or is dropped.
        model.load_state_dict(load(parent.read(DENSE)), strict=False)
    groups = Groups(train, model, [table.name for table in task.tables])
    for block in task.blocks(model):
        forward = torch.compile(block.forward, dynamic=True) if compute.compile else block.forward
        if compute.activation_checkpointing:
            forward = partial(checkpoint, forward, use_reentrant=False)
        block.forward = forward

    tables = _make_tables(_by_rate(task.tables, groups.table_rates()), project, fabric)
    tables.initialize(train.seed)
    if parent:
        inherit_tables(tables, parent, task.row_ids)

    strategy: Strategy
    if compute.strategy == "deepspeed":
        from rec_pipeline.training.strategies.zero import Zero

        strategy = Zero(fabric, model, groups.dense(), train, compute.deepspeed)
    else:
        strategy = Replicated(fabric, model, groups.dense(), train)
    return Stepper(fabric, strategy, tables, groups.table_rates(), train, stop)


def _by_rate(specs: Sequence[TableSpec], rates: Mapping[str, float]) -> list[TableSpec]:
    """Splits collections by learning rate, since a collection has one rate and `train.groups` can differ."""
    distinct = list(dict.fromkeys(rates.get(spec.name) for spec in specs))
    return [
        replace(spec, collection=f"{spec.collection}_{distinct.index(rates.get(spec.name))}")
        if spec.collection
        else spec
        for spec in specs
    ]


def _make_tables(specs: Sequence[TableSpec], project: Project, fabric: Fabric) -> Tables:
    compute, optimizer = project.compute, project.train.table_optimizer.kind
    if not specs:
        return LocalTables([], fabric.device, optimizer)
    if compute.requires_sharding or (compute.tables == compute.strategy == "auto" and fabric.world_size > 1):
        if not (obstacle := _sharding_obstacle(specs, compute.sharding, fabric.device.type)):
            from rec_pipeline.tables.sharded import ShardedTables
            from rec_pipeline.tables.sharded_bags import sharded_bags

            return (sharded_bags if specs[0].features else ShardedTables)(
                specs, fabric.device, optimizer, compute.sharding
            )
        if compute.requires_sharding:
            raise InputError(f"compute.tables is sharded, but that cannot be done here. {obstacle}")
        log.warning("Sharding cannot be done here, so the tables are local. %s", obstacle)
    return (BagTables.local if specs[0].features else LocalTables)(specs, fabric.device, optimizer)


def _sharding_obstacle(specs: Sequence[TableSpec], settings: ShardingSettings, device: str) -> str | None:
    fix = "`rec-pipeline doctor` names the fix."
    if device == "cuda" and (obstacle := fbgemm_obstacle()):
        return f"{obstacle}. {fix}"
    try:
        for spec in specs:
            settings.types_for(spec.name, spec.width, device)
        import_module("rec_pipeline.tables.sharded_bags")
    except InputError as error:
        return str(error)
    except (ImportError, OSError, RuntimeError, AttributeError) as error:  # fbgemm's load failures.
        return f"TorchRec does not load ({str(error).partition(chr(10))[0]}). {fix}"
    return None
