"""The arithmetic that an epoch of SASRec needs, and what this machine can do in a second."""

import time

import numpy as np
import torch

from rec_pipeline.config.project import Project

SIDES = {"cpu": 2048, "cuda": 8192}


def useful_flops(project: Project, lengths: np.ndarray) -> float:
    """Of the matrix products, forward and backward, without padding or the masked half of attention.

    `lengths` has each user's number of targets.
    """
    model = project.model
    pairs, targets = (lengths * (lengths + 1) // 2).sum(), lengths.sum()
    projections = (2 if model.heads == 1 else 4) + 2 * model.expansion
    block = targets * projections * model.width**2 + pairs * 2 * model.width
    return float(6 * (model.blocks * block + targets * (model.loss.negatives + 1) * model.width))


def product_rate(precision: str, device: str = "cpu") -> float:
    """FLOP/s of the fastest of some large square products, on all cores or on one GPU."""
    side, dtype = SIDES[device], torch.bfloat16 if precision == "bf16" else torch.float32
    matrix, seconds = torch.randn(side, side).to(device, dtype), []
    result = torch.empty_like(matrix)
    for _ in range(20):
        start = time.perf_counter()
        torch.mm(matrix, matrix, out=result)
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
