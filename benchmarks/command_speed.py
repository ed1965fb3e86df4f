"""How long a user waits: for `--help`, from a file to a usable model, and for a rerun with nothing changed.

python -m benchmarks.command_speed DATA
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import median

from benchmarks.command import REPEATS, events_of, run, show

PRESET = "beauty-sasrec"
SHORT = ["train.epochs=10"]
"""A quarter of the preset's epochs give 95% of its NDCG@10 on validation."""
USABLE = 0.053
"""The NDCG@10 that a model must reach for its time to count."""


def ask_for_help() -> None:
    subprocess.run(
        [Path(sys.executable).with_name("rec-pipeline"), "--help"], capture_output=True, check=True
    )


def first_and_again(events: Path, seed: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        first, again = (
            run(events, Path(folder, "store"), [*SHORT, f"train.seed={seed}"], PRESET) for _ in range(2)
        )
    assert first["promoted"] and again["checkpoint"]["reused"]
    return first["seconds"], round(first["metrics"]["ndcg@10"], 4), again["seconds"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Times the whole command.")
    parser.add_argument("data", type=Path, help="holds beauty/events.csv")
    events = events_of(parser.parse_args().data, PRESET)
    show(help_seconds=round(median(timeit.repeat(ask_for_help, number=1, repeat=9)), 2))
    seconds, scores, reruns = zip(*(first_and_again(events, seed) for seed in range(REPEATS)), strict=True)
    show(seconds=median(seconds), **{"ndcg@10": scores}, rerun_seconds=median(reruns))
    if min(scores) < USABLE:
        sys.exit(
            f"A model stayed below an NDCG@10 of {USABLE}, so these are not the seconds to a usable one."
        )
