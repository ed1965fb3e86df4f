"""Throughput of two sharded ranks of one thread against one such rank, on MovieLens 1M.

    python -m benchmarks.rank_speed DATA

The global batch is the preset's on both sides. Ranks wait for each other in every step, so they suffer most
when a virtual machine's host lends a core elsewhere: `stolen_percent` says whether it did.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import psutil

from benchmarks.command import REPEATS, events_of, run, show

PRESET = "ml1m-sasrec"
SHARED = ["train.epochs=5", "compute.device=cpu", "compute.threads=1", "compute.tables=sharded"]


def seconds_per_epoch(data: Path, ranks: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        result = run(
            events_of(data, PRESET), Path(folder, "store"), [*SHARED, f"compute.ranks={ranks}"], PRESET
        )
    return result["train"]["seconds_per_epoch"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compares two sharded ranks with one.")
    parser.add_argument("data", type=Path, help="holds ml-1m/ratings.dat")
    data = parser.parse_args().data
    psutil.cpu_times_percent()  # The next call counts from this one.
    rounds = [[seconds_per_epoch(data, ranks) for ranks in (1, 2)] for _ in range(REPEATS)]
    one, two = map(median, zip(*rounds, strict=True))
    stolen = psutil.cpu_times_percent().steal
    show(one_rank=one, two_ranks=two, throughput=round(one / two, 2), rounds=rounds, stolen_percent=stolen)
