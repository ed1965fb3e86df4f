"""Kills training at random moments, over and over, and compares the final weights with an unbroken run's.

    python -m benchmarks.kill_soak [--kills 50] [STRATEGY ...]

The kills are divided among the strategies. Each is a SIGKILL to one rank or to all. A snapshot is saved
after every step, so that many kills fall inside a save; `torn` counts those that left part of one behind.
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.command import show
from rec_pipeline.config.loading import load_project
from rec_pipeline.data.events import ingest
from rec_pipeline.data.synthetic_shop import LAST_DAY, write_shop
from rec_pipeline.errors import PipelineError
from rec_pipeline.launch.job import Launch
from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.snapshot import ShardedSnapshot
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from rec_pipeline.tasks.registry import open_pipeline

STRATEGIES = {
    "single": ["compute.ranks=1"],
    "ddp": ["compute.strategy=ddp"],
    "torchrec": ["compute.strategy=torchrec"],
    **{f"zero{n}": ["compute.strategy=deepspeed", f"compute.deepspeed.stage={n}"] for n in (1, 2, 3)},
}
SETTINGS = (
    *("model.width=16", "model.blocks=1", "model.length=16", "model.loss.negatives=32", "compute.ranks=2"),
    *("train.batch_size=64", "train.early_stopping.patience=null", "train.schedule.kind=cosine"),
    *("split.kind=leave_one_out", "compute.device=cpu", "compute.threads=1"),
)
EPOCHS_PER_KILL = 4
LONGEST_DELAY = 0.3


def snapshots(store: Path) -> set[Path]:
    return set(store.glob("work/checkpoint/*/step-*"))


class Killer:
    """Polled while the ranks run. It strikes a random time after they begin to save."""

    def __init__(self, store: Path, chance: random.Random) -> None:
        self._store, self._chance, self._before = store, chance, snapshots(store)
        self._done = False

    def __call__(self) -> None:
        if self._done or not snapshots(self._store) - self._before:
            return
        ranks = [one for one in psutil.Process().children(recursive=True) if "RANK" in one.environ()]
        victims = self._chance.choice([ranks, [self._chance.choice(ranks)]])
        time.sleep(self._chance.uniform(0, LONGEST_DELAY))
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        self._done = True

    def left_torn_snapshot(self) -> bool:
        return any(not ShardedSnapshot.find(str(folder)) for folder in snapshots(self._store) - self._before)


def soak(folder: Path, strategy: str, kills: int, chance: random.Random) -> bool:
    events, _ = write_shop(str(folder), users=300, items=60)

    def run(store: Path, launch: Launch, *more: str) -> Artifact:
        own = (f"data.events={events}", f"store={store}", f"train.epochs={kills * EPOCHS_PER_KILL}")
        project, opened = (
            load_project(overrides=[*own, *SETTINGS, *STRATEGIES[strategy], *more]),
            Store(str(store)),
        )
        dataset = build_dataset(opened, ingest(opened, project.data), LAST_DAY, project.data, project.split)
        return train(open_pipeline(project, opened, launch), dataset)

    store, killed, torn = folder / "killed", 0, 0
    for _ in range(kills):
        killer = Killer(store, chance)
        try:
            run(store, partial(run_ranks, poll=killer), "train.checkpoint_every=1")
        except PipelineError as error:
            if "SIGKILL" not in str(error):
                raise
            killed, torn = killed + 1, torn + killer.left_torn_snapshot()
    resumed, unbroken = run(store, run_ranks).facts, run(folder / "unbroken", run_ranks).facts
    equal = resumed["weights_sha256"] == unbroken["weights_sha256"]
    same_losses = [one["loss_sum"] for one in resumed["history"]["epochs"]] == [
        one["loss_sum"] for one in unbroken["history"]["epochs"]
    ]
    steps = {"last_resumed_from": resumed["resumed_from_step"], "best_step": resumed["best"]["step"]}
    show(strategy=strategy, kills=killed, torn=torn, **steps, equal_weights=equal, equal_losses=same_losses)
    return equal and same_losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Kills training at random, and checks the final weights.")
    parser.add_argument("strategies", nargs="*", default=list(STRATEGIES), help=", ".join(STRATEGIES))
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    outcomes, source = [], random.Random(arguments.seed)
    for number, name in enumerate(arguments.strategies):
        with tempfile.TemporaryDirectory() as scratch:
            share = len(range(number, arguments.kills, len(arguments.strategies)))
            outcomes.append(soak(Path(scratch), name, share, source))
    sys.exit(not all(outcomes))
