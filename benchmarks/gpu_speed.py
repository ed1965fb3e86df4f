"""Tokens a second on one GPU and the share of its arithmetic used, beside a plain padded SASRec.

    python -m benchmarks.gpu_speed FOLDER [small | large ...] [--variants default workers compiled]

The log is synthetic. Ours is the real `checkpoint` step, with its reading and collating. The plain model
has the same sizes, targets, loss and precision, and its padded histories lie on the GPU beforehand.
"""

import argparse
import shutil
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from benchmarks.arithmetic import product_rate, useful_flops
from benchmarks.command import show
from benchmarks.synthetic_log import LAST_DAY, write_log
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.placement import resolve_precision
from rec_pipeline.config.project import Project
from rec_pipeline.data.events import ingest
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from rec_pipeline.tasks.registry import open_pipeline

EVENTS_A_USER, ITEMS = 100, 100_000
SETTINGS = (
    *("split.kind=leave_one_out", "split.max_validation_users=200", "tracking.loggers=[]", "train.epochs=4"),
    *("train.validate_every_epochs=4", "compute.ranks=1"),
    *("model.length=200", "model.dropout=0.25", "train.batch_size=1024", "train.warm_start=false"),
)
SIZES = {
    "small": ("model.width=64", "model.blocks=2", "model.heads=2", "model.loss.negatives=512"),
    "large": ("model.width=512", "model.blocks=4", "model.heads=8", "model.loss.negatives=4096"),
}
VARIANTS = {
    "default": (),
    "workers": ("compute.loader_workers=4",),
    "compiled": ("compute.loader_workers=4", "compute.compile=true"),
}


class PlainSASRec(nn.Module):
    """From torch's own layers. Padding comes last, so the causal mask is enough and flash attention runs."""

    def __init__(self, project: Project) -> None:
        super().__init__()
        self.settings = model = project.model
        self.items = nn.Embedding(ITEMS, model.width)
        self.positions = nn.Parameter(0.1 * torch.randn(model.length, model.width))
        sizes = (model.width, model.heads, model.expansion * model.width)
        block = nn.TransformerEncoderLayer(*sizes, model.dropout, batch_first=True, norm_first=True)
        block.self_attn.dropout, block.dropout = 0.0, nn.Identity()  # Ours has neither.
        self.blocks = nn.TransformerEncoder(block, model.blocks, nn.LayerNorm(model.width), False)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(model.length))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Both are `[users, length]`, with -1 as padding. The loss is taken only at real targets."""
        states = self.blocks(self.items(inputs.clamp_min(0)) + self.positions, self.mask, is_causal=True)
        real = targets >= 0
        queries = 12 * normalize(states[real])
        drawn = torch.randint(ITEMS, [self.settings.loss.negatives], device=inputs.device)
        rivals = queries @ normalize(self.items(drawn)).T
        own = (queries * normalize(self.items(targets[real]))).sum(1, keepdim=True)
        return cross_entropy(torch.cat([own.to(rivals.dtype), rivals], 1), targets.new_zeros(len(own)))


def plain_seconds(project: Project, windows: Sequences, device: str) -> float:
    """The median of its epochs."""
    model, seconds, lengths = PlainSASRec(project).to(device), [], windows.lengths - 1
    padded = np.full((2, len(windows), project.model.length), -1)
    real = np.arange(project.model.length) < lengths[:, None]
    padded[0][real], padded[1][real] = windows.first(lengths).items, windows.last(lengths).items
    histories, optimizer = (
        torch.from_numpy(padded).to(device),
        torch.optim.AdamW(model.parameters(), fused=True),
    )
    is_mixed = resolve_precision(project) == "bf16"
    for _ in range(project.train.epochs):
        start = time.perf_counter()
        for users in torch.randperm(len(windows), device=device).split(project.train.batch_size):
            with torch.autocast(device, torch.bfloat16, enabled=is_mixed):
                loss = model(*histories[:, users])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - start)
    return median(seconds)


def compare(folder: Path, size: str, variants: list[str], device: str, peak: float) -> None:
    store, seconds = Store(str(folder / "store")), {}
    settings = [
        f"data.events={folder / 'log'}",
        f"store={store.uri}",
        f"compute.device={device}",
        *SETTINGS,
        *SIZES[size],
    ]
    project = load_project(overrides=settings)
    dataset = build_dataset(store, ingest(store, project.data), LAST_DAY, project.data, project.split)
    histories = [Sequences.from_arrow(table) for _, table in Shards(dataset, "train").scan(0, 1)]
    windows = Sequences.concatenate(histories).last(project.model.length + 1)
    lengths = windows.lengths - 1
    for name in variants:
        checkpoint = train(
            open_pipeline(load_project(overrides=[*settings, *VARIANTS[name]]), store), dataset
        )
        assert checkpoint.facts["train"]["targets_per_epoch"] == lengths.sum()
        seconds[name] = checkpoint.facts["train"]["seconds_per_epoch"]
        shutil.rmtree(checkpoint.uri)
    seconds["plain padded"] = plain_seconds(project, windows, device)
    show(size=size, tokens=int(lengths.sum()), padding=round(1 - lengths.mean() / project.model.length, 3))
    for name, own in seconds.items():
        share = useful_flops(project, lengths) / own / peak
        show(size=size, run=name, tokens_per_second=round(lengths.sum() / own), share=round(share, 4))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures training on one GPU, beside plain PyTorch.")
    parser.add_argument("folder", type=Path, help="for the synthetic log and the store")
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help=", ".join(SIZES))
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS), choices=list(VARIANTS))
    parser.add_argument("--users", type=int, default=40_960)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu only tries the script")
    arguments = parser.parse_args()
    write_log(arguments.folder / "log", EVENTS_A_USER * arguments.users, arguments.users, ITEMS)
    precision = resolve_precision(load_project(overrides=[f"compute.device={arguments.device}"]))
    rate = product_rate(precision, arguments.device)
    card = torch.cuda.get_device_name() if arguments.device == "cuda" else None
    show(gpu=card, torch=torch.__version__, precision=precision, peak_tflops=round(rate / 1e12))
    for chosen in arguments.sizes:
        compare(arguments.folder.absolute(), chosen, arguments.variants, arguments.device, rate)
