"""Differentiable all-gather: each rank computes some rows, and all ranks get the whole matrix."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def pool_rows(mine: Tensor) -> Tensor:
    """Takes this rank's rows, `whole[rank::ranks]`, and returns `whole`. All ranks need equally many rows.

    In the backward pass, a row's gradient is summed over all ranks.
    """
    return _Pool.apply(mine)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mine: Tensor) -> Tensor:
        shares = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
        dist.all_gather(shares, mine.contiguous())
        return torch.stack(shares, 1).flatten(0, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total[dist.get_rank() :: dist.get_world_size()]
