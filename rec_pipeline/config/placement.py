"""Resolves `auto` device, ranks, threads and precision, from CPU flags and devices but never from timings.

Nothing here imports torch, so that a step can find its version in a fraction of a second.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rec_pipeline.config.compute import ComputeSettings
from rec_pipeline.config.gpus import find_gpus, gpu_count
from rec_pipeline.config.launchers import ClusterLauncher
from rec_pipeline.config.project import Project
from rec_pipeline.config.train import Precision
from rec_pipeline.errors import InputError

_CORES_PER_RANK = 4


@dataclass(frozen=True)
class Placement:
    device: Literal["cpu", "cuda"]
    ranks: int
    threads: int
    nodes: int = 1

    @property
    def ranks_per_node(self) -> int:
        return self.ranks // self.nodes


def place(compute: ComputeSettings) -> Placement:
    if isinstance(compute.launcher, ClusterLauncher):
        return _place_on_cluster(compute, compute.launcher)
    gpus = 0 if compute.device == "cpu" else gpu_count()
    if compute.device == "cuda" and not gpus:
        advice = find_gpus().obstacle or "Run `rec-pipeline doctor`"
        raise InputError(f"compute.device is cuda, but torch can use no GPU here. {advice}.")
    natural = 1 if compute.strategy == "single" else max(gpus, 1)
    ranks = natural if compute.ranks == "auto" else compute.ranks
    if 0 < gpus < ranks:
        raise InputError(
            f"compute.ranks is {ranks}, but each rank needs a GPU and this machine has {gpus}. "
            "Lower it, or set compute.device=cpu."
        )
    return Placement("cuda" if gpus else "cpu", ranks, compute.threads or max(_cores() // ranks, 1))


def _place_on_cluster(compute: ComputeSettings, cluster: ClusterLauncher) -> Placement:
    """The placement on a cluster. It uses only the settings, since the nodes can differ from this machine."""
    natural = 1 if compute.strategy == "single" else cluster.nodes * max(cluster.gpus_per_node, 1)
    ranks = natural if compute.ranks == "auto" else compute.ranks
    cores = cluster.cpus_per_node * cluster.nodes // ranks if cluster.cpus_per_node else _CORES_PER_RANK
    device: Literal["cpu", "cuda"] = "cuda" if cluster.gpus_per_node else "cpu"
    return Placement(device, ranks, compute.threads or max(cores, 1), cluster.nodes)


def resolve_precision(project: Project) -> Precision:
    if project.train.precision != "auto":
        return project.train.precision
    if isinstance(project.compute.launcher, ClusterLauncher):
        return "bf16" if project.compute.launcher.gpus_per_node else "fp32"
    if place(project.compute).device == "cuda":
        return "bf16" if min(find_gpus().capabilities) >= 8 else "fp32"
    cpuinfo = Path("/proc/cpuinfo")
    flags = cpuinfo.read_text().split() if cpuinfo.exists() else []
    return "bf16" if {"avx512_bf16", "amx_bf16"} & set(flags) else "fp32"


def _cores() -> int:
    """The cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores
    return min(cores, max(quota // period, 1))
