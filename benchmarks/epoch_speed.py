"""Seconds per epoch of each preset, beside RecTools' SASRec of the same size on the same cores.

    make peers
    python -m benchmarks.epoch_speed DATA [--set train.precision=fp32]

Both get the same batch size, threads and allocator settings. A few steps of RecTools under each of its
losses and precisions find its fastest, and that one is then timed for a whole epoch.
"""

import argparse
import json
import os
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.command import events_of, run, show
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.placement import place, resolve_precision
from rec_pipeline.config.project import Project
from rec_pipeline.steps.torchrun import ALLOCATOR

ROOT = Path(__file__).parents[1]
OUR_EPOCHS = 5
TRIAL_STEPS = 3


def rectools(events: Path, project: Project, *options: str) -> dict[str, Any]:
    same = project.model.model_dump(include={"width", "blocks", "heads", "length", "dropout"})
    same |= {"batch-size": project.train.batch_size, "threads": place(project.compute).threads}
    command = [ROOT / ".peers/rectools/bin/python", ROOT / "benchmarks/peers/rectools_epoch.py", events]
    command += [*(f"--{name}={value}" for name, value in same.items()), *options]
    done = subprocess.run(command, env=os.environ | ALLOCATOR, capture_output=True, check=True, timeout=3600)
    return json.loads(done.stdout)


def compare(events: Path, preset: str, overrides: list[str]) -> None:
    overrides = [f"train.epochs={OUR_EPOCHS}", "compute.ranks=1", "compute.device=cpu", *overrides]
    project = load_project(preset=preset, overrides=overrides)
    precisions = ["32-true", *(["bf16-mixed"] if resolve_precision(project) == "bf16" else [])]
    trials = {}
    for loss, precision in product(["softmax", "sampled_softmax"], precisions):
        variant = f"--loss={loss} --precision={precision}"
        trials[variant] = rectools(events, project, *variant.split(), f"--steps={TRIAL_STEPS}")[
            "seconds_per_epoch"
        ]
    fastest = min(trials, key=trials.__getitem__)
    theirs = rectools(events, project, *fastest.split(), "--epochs=1")
    with tempfile.TemporaryDirectory() as folder:
        ours = run(events, Path(folder, "store"), overrides, preset)["train"]
    show(
        preset=preset,
        ours=ours | {"precision": resolve_precision(project)},
        rectools={name: theirs[name] for name in ("seconds_per_epoch", "targets_per_epoch")}
        | {"with": fastest},
        rectools_trials=trials,
        times_faster=round(theirs["seconds_per_epoch"] / ours["seconds_per_epoch"], 1),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compares seconds per epoch with RecTools.")
    parser.add_argument("data", type=Path, help="holds beauty/events.csv and ml-1m/ratings.dat")
    parser.add_argument("presets", nargs="*", default=["beauty-sasrec", "ml1m-sasrec"])
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    arguments = parser.parse_args()
    for name in arguments.presets:
        compare(events_of(arguments.data, name), name, arguments.overrides)
