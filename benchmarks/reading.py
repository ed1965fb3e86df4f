"""Conversion of one synthetic event log from each format, and a rerun over many daily files.

    python -m benchmarks.reading FOLDER [--millions 5]

The files are written to FOLDER once. Each measurement has a process of its own, so each peak is its own.
"""

import argparse
import json
import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.dataset_scale import peak_megabytes
from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.events import ingest
from rec_pipeline.storage.store import Store

DAYS = 365
FORMS = {
    "log.parquet": ("moment", "FORMAT parquet"),
    "seconds.csv": ("epoch(moment)::BIGINT", "FORMAT csv"),
    "iso.csv.gz": ("moment", "FORMAT csv"),
    "quoted_day_first.csv": ("strftime(moment, '%d/%m/%Y %H:%M:%S')", "FORMAT csv, FORCE_QUOTE *"),
    "log.jsonl": ("epoch_ms(moment)", "FORMAT json"),
    "daily": ("moment::DATE AS dt, moment", "FORMAT parquet, PARTITION_BY dt"),
}


def write_log(path: Path, events: int) -> None:
    timestamp, options = FORMS[path.name]
    duckdb.execute(
        f"""COPY (
            SELECT 'user-' || hash(n) % 2000000 AS user_id, 'item-' || hash(n, 1) % 1000000 AS item_id,
                {timestamp} AS timestamp
            FROM (
                SELECT n, TIMESTAMP '2024-01-01' + to_seconds(n * {DAYS * 86_400} // {events}) AS moment
                FROM range({events}) AS numbers(n)
            )
        ) TO '{path}' ({options})"""
    )


def measure(path: Path) -> dict[str, Any]:
    store, data = path.with_name("store"), DataSettings(events=str(path))
    shutil.rmtree(store, ignore_errors=True)
    start, cpu_start = time.perf_counter(), time.process_time()
    facts = ingest(Store(str(store)), data).artifact.facts
    converted, cpu_seconds = time.perf_counter(), time.process_time() - cpu_start
    ingest(Store(str(store)), data)
    return {
        "source": path.name,
        **{name: facts[name] for name in ("files", "events", "rejected")},
        "events_per_second": round(facts["events"] / (converted - start)),
        "events_per_cpu_second": round(facts["events"] / cpu_seconds),
        "rerun_seconds": round(time.perf_counter() - converted, 3),
        "peak_mb": peak_megabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--millions", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=FORMS, default=list(FORMS))
    options = parser.parse_args()
    folder = options.folder / f"{options.millions}m"
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        if not (folder / name).exists():
            write_log(folder / name, options.millions * 1_000_000)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(json.dumps(pool.submit(measure, folder / name).result()), flush=True)


if __name__ == "__main__":
    main()
