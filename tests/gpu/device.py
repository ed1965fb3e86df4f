"""With `GPU_TESTS_DEVICE=cpu` these tests take the CPU for one GPU, which shows that their own code runs."""

import os

import pytest
import torch

from rec_pipeline.config.gpus import gpu_count

DEVICE = torch.device(os.environ.get("GPU_TESTS_DEVICE", "cuda"))
DEVICES = gpu_count() if DEVICE.type == "cuda" else 1
CUDA = f"compute.device={DEVICE.type}"

only_on_cuda = pytest.mark.skipif(DEVICE.type != "cuda", reason="a CPU cannot stand in")
