"""How much memory a rank has needed."""

import re
from pathlib import Path

import torch


def peak_memory(device: torch.device) -> int:
    """The most bytes that this process has held on its device. `getrusage` would count its parent's too."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else 0
