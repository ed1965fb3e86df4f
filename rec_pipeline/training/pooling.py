"""Sharing out the making of a matrix's rows among the ranks, with gradients."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def pool_rows(mine: Tensor) -> Tensor:
    """From each rank's equally many rows, `whole[rank::ranks]`, to the whole on every rank.

    A row's gradient is the sum of those that all ranks find for it.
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
