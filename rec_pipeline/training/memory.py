"""How much memory a rank has needed."""

import resource

import torch


def peak_memory(device: torch.device) -> int:
    """The most bytes that this process has held on its device."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
