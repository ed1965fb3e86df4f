"""What keeps a GPU busy: flash attention, and a host that does not wait. No test here takes times."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from rec_pipeline.config.model import SASRecSettings
from rec_pipeline.tasks.recommend.sources.network.packing import Packing
from rec_pipeline.tasks.recommend.sources.network.sasrec import SASRec
from rec_pipeline.training.layers import Spans
from tests.gpu.device import CUDA, DEVICE, only_on_cuda
from tests.readme import ROOT
from tests.syncs import CHECK_OF_THE_LOSS

pytestmark = pytest.mark.gpu


@only_on_cuda
@pytest.mark.parametrize("heads", [1, 4])
def test_flash_attention_gives_what_the_mask_gives(heads):
    torch.manual_seed(0)
    lengths = np.random.default_rng(0).integers(1, 200, 64)
    packing = Packing.of_histories(lengths, 200)
    packed, real = packing.packed().to(DEVICE), packing.arrange(np.ones(lengths.sum()), 0).ravel() > 0
    encoder = SASRec(SASRecSettings(width=64, heads=heads, length=200, dropout=0)).to(DEVICE)
    items, directions = 0.1 * torch.randn(2, len(real), 64, device=DEVICE)
    results = []
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert isinstance(packed.causal_mask(64 // heads), Spans)
        for own in (packed, replace(packed, bounds=None)):
            states = (encoder(items.requires_grad_(), own) * directions)[real]
            results.append([states, *torch.autograd.grad(states.sum(), [items, *encoder.parameters()])])
    for ours, masked in zip(*results, strict=True):
        assert (ours - masked).norm() < 0.15 * masked.norm()  # bf16's rounding alone gives 0.04.


@pytest.mark.parametrize(
    "model", ["sasrec", "period", "features", "hstu", "hllm", "ranking", "graph", "sharded"]
)
def test_a_step_waits_only_to_check_the_loss(lab, retrievers, benches, model, tmp_path):
    settings = (*retrievers.get(model, ()), CUDA, "train.precision=bf16", "train.max_steps=3")
    if model == "sharded":
        pytest.importorskip("torchrec")
        settings += ("compute.tables=sharded", "compute.sharding.pipeline=true")
    (benches[model].trained if model in benches else lab.train)(*settings, hook=["record_syncs", tmp_path])
    assert json.loads((tmp_path / "syncs.json").read_text()) == [CHECK_OF_THE_LOSS]


def test_the_benchmark_runs(tmp_path):
    options = ["small", "--users", "64", "--device", DEVICE.type, "--variants", "default"]
    command = [sys.executable, "-m", "benchmarks.gpu_speed", tmp_path, *options]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    runs = [line for line in map(json.loads, output.splitlines()) if "run" in line]
    assert [line["run"] for line in runs] == ["default", "plain padded"]
    assert all(line["tokens_per_second"] > 0 and line["share"] < 1 for line in runs)
