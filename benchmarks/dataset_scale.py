"""From source Parquet to a finished dataset, and one epoch of its stream, on synthetic logs of two sizes.

    python -m benchmarks.dataset_scale FOLDER [--millions 5 50] [--memory-limit 2GiB]

The logs are written to FOLDER once; the stores beside them are built anew and left there. Fifty million
events need about 5 GB of disk. Each measurement has a process of its own, so each peak is its own.
"""

import argparse
import json
import multiprocessing
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.synthetic_log import LAST_DAY, write_log
from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.split import TimeSplit
from rec_pipeline.data.events import ingest
from rec_pipeline.data.shards import Shards
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.build import build_dataset

BATCH_SIZE = 128


def peak_megabytes() -> int:
    """This process's highest resident memory. Unlike `getrusage`, this is not inherited from the parent."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return round(int(fields["VmHWM"].split()[0]) * 1024 / 1e6)


def measure_build(data: DataSettings, store: Store) -> dict[str, Any]:
    start = time.perf_counter()
    events = ingest(store, data)
    ingested = time.perf_counter()
    dataset = build_dataset(store, events, LAST_DAY, data, TimeSplit())
    seconds = time.perf_counter() - start
    return {
        **{name: dataset.facts[name] for name in ("events", "users", "items")},
        "ingest_seconds": round(ingested - start, 1),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(time.process_time(), 1),
        "events_per_second": round(dataset.facts["events"] / seconds),
        "peak_mb": peak_megabytes(),
    }


def measure_stream(store: Store) -> dict[str, Any]:
    """One epoch with nothing else to do, so a batch's mean time includes all reading and shuffling."""
    from rec_pipeline.data.stream import BatchStream, Position  # Keeps torch out of the other measurement.

    before = peak_megabytes()
    shards = Shards(store.all("dataset")[-1], "train")
    stream = BatchStream(shards, BATCH_SIZE, 0, lambda rows, _: rows, Position(), epochs=1)
    waits = np.diff([time.perf_counter(), *(time.perf_counter() for _ in stream)]) * 1000
    return {
        "batch_median_ms": round(np.median(waits), 3),
        "batch_mean_ms": round(waits.mean(), 3),
        "stream_added_mb": peak_megabytes() - before,
    }


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures building and streaming a dataset.")
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--millions", type=int, nargs="+", default=[5, 50], help="sizes of the logs, in events"
    )
    parser.add_argument("--memory-limit", default="2GiB")
    arguments = parser.parse_args()
    results = []
    for millions in arguments.millions:
        log, store = (
            arguments.folder / f"log-{millions}m",
            Store(str(arguments.folder / f"store-{millions}m")),
        )
        in_new_process(write_log, log, millions * 1_000_000, millions * 40_000, millions * 20_000)
        shutil.rmtree(store.uri, ignore_errors=True)
        data = DataSettings(events=str(log), memory_limit=arguments.memory_limit)
        results.append(in_new_process(measure_build, data, store) | in_new_process(measure_stream, store))
        print(json.dumps(results[-1]), flush=True)
    if len(results) > 1:
        ratios = {f"{name}_ratio": results[-1][name] / results[0][name] for name in ("events", "seconds")}
        print(json.dumps({name: round(ratio, 1) for name, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
