"""Joining the other ranks that `torchrun` started: NCCL on GPUs and gloo on CPUs, through Fabric."""

import os
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy

from rec_pipeline.config.train import Precision
from rec_pipeline.training.layers import avoid_attention_plans

Value = TypeVar("Value")


def join_ranks(device: str, precision: Precision, timeout: float) -> Fabric:
    ranks, ranks_here = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
    if device == "cpu" and ranks > 1:
        _let_threads_finish()
    avoid_attention_plans()
    strategy = DDPStrategy(
        cluster_environment=TorchElasticEnvironment(),
        timeout=timedelta(seconds=timeout),
        # DDP otherwise rearranges its buckets after a process's first step. With more than two ranks that
        # changes the order of the sums, and a resumed run would differ in the last bit.
        find_unused_parameters=ranks > 2,
    )
    fabric = Fabric(
        accelerator=device,
        devices=ranks_here,
        num_nodes=ranks // ranks_here,
        strategy=strategy,
        precision="bf16-mixed" if precision == "bf16" else "32-true",
    )
    fabric.launch()
    return fabric


def _let_threads_finish() -> None:
    """Turns off wake-up pre-emption (`SCHED_BATCH`) for this thread, and for gloo's, which inherit it.

    Otherwise gloo's network thread pre-empts the holder of a lock, and spins on it for a millisecond.
    """
    with suppress(OSError):  # A sandbox may refuse.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def gather(value: Value) -> list[Value]:
    """Every rank's value, on every rank."""
    if dist.get_world_size() == 1:
        # gloo would copy it with an OpenMP team of its own. With more threads than cores, OpenMP stops
        # spinning, and from then on every operator has to wake its threads.
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values
