"""Latency of `rec-pipeline serve` under 4 clients, steady and across changes of the champion.

    python -m benchmarks.serving STORE [--seconds 20] [--set serve.search.kind=faiss]

STORE needs two promoted models, and is copied first. Each client is a process on the same cores, and sends
its next request as soon as it has an answer: known users, posted histories and similar items in turn.
"""

import argparse
import json
import multiprocessing
import shutil
import sys
import tempfile
import time
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.command import show
from rec_pipeline.config.project import Project
from rec_pipeline.lifecycle.promotion import promote_by_hand, roll_back
from rec_pipeline.storage.champion import PromotionLog
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline
from tests.command import serving

CLIENTS = 4


def client(
    address: str, users: list[str], items: list[str], seconds: float, seed: int
) -> list[tuple[float, str]]:
    """Each request's milliseconds, and the version that answered or `failed`."""
    connection, random, answers = HTTPConnection(address, timeout=30), np.random.default_rng(seed), []
    end = time.monotonic() + seconds
    for number in count():
        history = [items[row] for row in random.integers(len(items), size=20)]
        path, body = [
            (f"/users/{users[random.integers(len(users))]}/recommendations", None),
            ("/recommendations", json.dumps({"history": history}).encode()),
            (f"/items/{history[0]}/similar", None),
        ][number % 3]
        start = time.perf_counter()
        connection.request("POST" if body else "GET", path, body, {"content-type": "application/json"})
        answer = json.loads(connection.getresponse().read())
        whole = len(answer.get("items", ())) == 10
        answers.append(((time.perf_counter() - start) * 1000, answer["version"] if whole else "failed"))
        if time.monotonic() > end:
            break
    return answers


def measure(store: Store, seconds: float, overrides: list[str]) -> None:
    earlier, champion = (
        store.open("bundle", entry.bundle) for entry in PromotionLog.read(store).standing[-2:]
    )
    users = read_parquet(store.open("dataset", champion.inputs["dataset"]), "users.parquet")
    known = [
        set(read_parquet(one, "embeddings.parquet", ["item_id"])[0].to_pylist())
        for one in (earlier, champion)
    ]
    command = [Path(sys.executable).with_name("rec-pipeline"), "serve", "--store", store.uri]
    command += [part for override in ["serve.poll_seconds=1", *overrides] for part in ("--set", override)]
    with serving(command, store.uri) as url, multiprocessing.get_context("spawn").Pool(CLIENTS) as pool:
        address = url.removeprefix("http://")
        connection = HTTPConnection(address, timeout=120)
        connection.request("GET", "/version")
        show(**json.loads(connection.getresponse().read()))
        work = [
            (address, users[0].to_pylist(), sorted(known[0] & known[1]), seconds, seed)
            for seed in range(CLIENTS)
        ]
        pool.map(time.sleep, [1] * CLIENTS)  # The clients have then finished starting.
        for phase in ("steady", "rollback and promotion"):
            running = pool.starmap_async(client, work)
            if phase != "steady":
                time.sleep(seconds / 4)
                roll_back(open_pipeline(Project(), store))
                time.sleep(seconds / 3)
                promote_by_hand(open_pipeline(Project(), store), champion.version)
            times, versions = zip(
                *(answer for own in running.get(seconds + 120) for answer in own), strict=True
            )
            percentiles = {f"p{share}_ms": round(np.percentile(times, share), 1) for share in (50, 99, 100)}
            changes = len(set(versions) - {"failed"})
            show(
                phase=phase,
                requests=len(times),
                failed=versions.count("failed"),
                versions=changes,
                **percentiles,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures the HTTP server.")
    parser.add_argument("store", type=Path)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(
            Store(shutil.copytree(arguments.store, f"{folder}/store")), arguments.seconds, arguments.overrides
        )
