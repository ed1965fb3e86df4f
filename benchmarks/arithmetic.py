"""The arithmetic that an epoch of SASRec needs, and what this machine can do in a second."""

import time
from pathlib import Path

import torch

from benchmarks.peers.logs import read_log
from rec_pipeline.config.project import Project

SIDE = 2048


def useful_flops(project: Project, events: Path) -> float:
    """Of the matrix products, forward and backward, without padding or the masked half of attention."""
    model = project.model
    lengths = (read_log(events)["user_id"].value_counts() - 3).clip(0, model.length)
    pairs, targets = (lengths * (lengths + 1) // 2).sum(), lengths.sum()
    projections = (2 if model.heads == 1 else 4) + 2 * model.expansion
    block = targets * projections * model.width**2 + pairs * 2 * model.width
    return float(6 * (model.blocks * block + targets * (model.loss.negatives + 1) * model.width))


def product_rate(precision: str) -> float:
    """FLOP/s of the fastest of some large square products, on all cores."""
    matrix, seconds = torch.randn(SIDE, SIDE).to(torch.bfloat16 if precision == "bf16" else torch.float32), []
    result = torch.empty_like(matrix)
    for _ in range(20):
        start = time.perf_counter()
        torch.mm(matrix, matrix, out=result)
        seconds.append(time.perf_counter() - start)
    return 2 * SIDE**3 / min(seconds)
