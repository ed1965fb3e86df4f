"""Seconds for the top 10 of all users, beside RecTools' `recommend`.

    python -m benchmarks.list_speed DATA [PRESET ...]

Both have their model loaded, filter seen items and return a frame. Ours starts from the frame of events,
and RecTools from its finished `Dataset`. The time does not depend on how long the model has trained.
"""

import argparse
import json
import os
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from benchmarks.command import REPEATS, SASREC_PRESETS, events_of, peer, run, same_model, show
from benchmarks.peers.logs import read_log
from rec_pipeline import Recommender
from rec_pipeline.config.loading import load_project
from rec_pipeline.launch.torchrun import ALLOCATOR

OURS = ["train.epochs=3", "compute.ranks=1", "compute.device=cpu"]


def our_seconds(bundle: str, events: Path) -> list[float]:
    model, log = Recommender.load(bundle), read_log(events)
    return timeit.repeat(lambda: model.recommend(log, k=10), number=1, repeat=REPEATS)


def compare(events: Path, preset: str) -> None:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        bundle = run(events, Path(folder, "store"), OURS, preset)["bundle"]
        ours = median(fresh.submit(our_seconds, bundle, events).result())
    settings = same_model(load_project(preset=preset, overrides=OURS))
    settings |= {"loss": "softmax", "precision": "fp32", "steps": 1, "lists": REPEATS}
    theirs = median(peer("rectools", events, json.dumps(settings))["list_seconds"])
    show(preset=preset, list_seconds=round(ours, 3), rectools=theirs, times_faster=round(theirs / ours, 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compares the time for all users' lists with RecTools.")
    parser.add_argument("data", type=Path, help="holds beauty/events.csv and ml-1m/ratings.dat")
    parser.add_argument("presets", nargs="*", default=SASREC_PRESETS)
    arguments = parser.parse_args()
    os.environ.update(ALLOCATOR | os.environ)  # A process reads them as it starts.
    for name in arguments.presets:
        compare(events_of(arguments.data, name), name)
