"""`rec-pipeline serve`: its latency under 4 clients, and its start and memory with 2 million users.

    python -m benchmarks.serving DATA FOLDER [--only latency] [--seconds 8] [--set serve.search.kind=faiss]

The stores are made in FOLDER the first time. Each client is a process on the server's own cores, and sends
its next request as soon as it has an answer. `switches` is how often every client saw the champion change.
"""

import argparse
import json
import multiprocessing
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from itertools import cycle, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.command import ROOT, show
from benchmarks.serving_stores import CROWD, crowd_store, ta_feng_store
from rec_pipeline.config.project import Project
from rec_pipeline.lifecycle.promotion import promote_by_hand, roll_back
from rec_pipeline.storage.artifact import FORMAT
from rec_pipeline.storage.champion import PromotionLog
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline
from tests.command import serving, sets

CLIENTS = 4
WORKERS = (1, 2)
KINDS = ("known user", "posted history", "filter and recent events")
TINY_STORE = ROOT / f"tests/stores/format-{FORMAT}/retriever"


@dataclass(frozen=True)
class Traffic:
    users: list[str]
    items: list[str]
    filters: list[str]

    def request(self, kind: str, random: np.random.Generator) -> tuple[str, dict[str, Any] | None]:
        def some(values: list[str], count: int) -> list[str]:
            return [values[row] for row in random.integers(len(values), size=count)]

        [user] = some(self.users, 1)
        if kind == "known user":
            return f"/users/{user}/recommendations", None
        if kind == "posted history":
            return "/recommendations", {"history": some(self.items, 20)}
        return "/recommendations", {
            "user_id": user,
            "recent": some(self.items, 3),
            "filter": some(self.filters, 1),
        }


def client(
    address: str, traffic: Traffic, kinds: Sequence[str], seconds: float, seed: int
) -> list[tuple[float, str]]:
    """Each request's milliseconds, and the version that answered or `failed`."""
    connection, random, answers = HTTPConnection(address, timeout=60), np.random.default_rng(seed), []
    end, turns = time.monotonic() + seconds, cycle(kinds)
    while time.monotonic() < end:
        path, body = traffic.request(next(turns), random)
        content, start = body and json.dumps(body).encode(), time.perf_counter()
        try:
            connection.request("POST" if body else "GET", path, content, {"content-type": "application/json"})
            answer = json.loads(connection.getresponse().read())
        except (OSError, HTTPException, ValueError):
            connection.close()
            answer = {}
        whole = len(answer.get("items", ())) == 10
        answers.append(((time.perf_counter() - start) * 1000, answer["version"] if whole else "failed"))
    return answers


@contextmanager
def ready_server(store: Path, workers: int, overrides: Sequence[str]) -> Iterator[tuple[str, float]]:
    """Its address, and the seconds from the command's start until all workers had loaded the champion."""
    command = [
        Path(sys.executable).with_name("rec-pipeline"),
        "serve",
        "--store",
        store,
        "--workers",
        str(workers),
    ]
    start = time.perf_counter()
    with serving([*command, *sets("serve.poll_seconds=1", *overrides)], store) as url:
        while ready_workers(address := url.removeprefix("http://")) < workers:
            time.sleep(0.05)
        yield address, round(time.perf_counter() - start, 1)


def ready_workers(address: str) -> float:
    connection = HTTPConnection(address, timeout=300)
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    return sum(
        one.value for family in families if family.name == "rec_pipeline_workers" for one in family.samples
    )


def traffic_of(store: Store, catalogue: pd.DataFrame) -> Traffic:
    """Half of the filters are a range of prices, and half one of the categories with at least 30 items."""
    earlier = store.open("bundle", PromotionLog.read(store).standing[-2].bundle)
    users = read_parquet(store.open("dataset", earlier.inputs["dataset"]), "users.parquet")["user_id"]
    items = read_parquet(earlier, "embeddings.parquet", ["item_id"])["item_id"].to_pylist()
    sizes = catalogue[catalogue["item_id"].isin(items)]["category"].value_counts()
    categories = [f"category:{name}" for name in sizes.index[sizes >= 30]]
    prices = [f"price:{low}..{2 * low}" for low in range(20, 20 + len(categories))]
    return Traffic(users.to_pylist(), items, categories + prices)


def measure_latency(
    store: Store, traffic: Traffic, workers: int, seconds: float, overrides: Sequence[str]
) -> None:
    with (
        multiprocessing.get_context("spawn").Pool(CLIENTS) as pool,
        ready_server(Path(store.uri), workers, overrides) as (address, _),
    ):

        def start(kinds: Sequence[str], duration: float) -> Any:
            return pool.starmap_async(
                client, [(address, traffic, kinds, duration, seed) for seed in range(CLIENTS)], 1
            )

        def report(phase: str, running: Any) -> None:
            before, answers = cpu_seconds(Path(store.uri)), running.get(600)
            times, versions = zip(*(answer for own in answers for answer in own), strict=True)
            show(
                workers=workers,
                phase=phase,
                requests=len(times),
                failed=versions.count("failed"),
                switches=min(len(list(groupby(version for _, version in own))) - 1 for own in answers),
                server_cpu_ms=round((cpu_seconds(Path(store.uri)) - before) * 1000 / len(times), 2),
                **{f"p{share}_ms": round(np.percentile(times, share), 1) for share in (50, 99, 100)},
            )

        def change_champion() -> None:
            pipeline = open_pipeline(Project(store=store.uri))
            champion = PromotionLog.read(store).standing[-1].bundle
            roll_back(pipeline)
            time.sleep(seconds)
            promote_by_hand(pipeline, champion)

        start(KINDS, 1).get(600)  # The clients have then finished starting.
        for kind in KINDS:
            report(kind, start([kind], seconds))
        with ThreadPoolExecutor(1) as operator:
            running, changing = start(KINDS, 2.5 * seconds), operator.submit(change_champion)
            report("all three, across a rollback and a promotion", running)
            changing.result()


def processes_of(store: Path) -> list[psutil.Process]:
    return [one for one in psutil.Process().children(recursive=True) if one.cwd() == str(store)]


def cpu_seconds(store: Path) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes_of(store))


def server_bytes(store: Path) -> int:
    """The private memory of the server's processes, and once the whole of the arrays that they map."""
    maps = [own for process in processes_of(store) for own in process.memory_maps()]
    shared = {own.path: own.size for own in maps if own.path.endswith(".npy")}
    return sum(own.anonymous for own in maps) + sum(shared.values())


def measure_start(crowd: Path, overrides: Sequence[str]) -> None:
    """The libraries' memory is that of as many workers on a tiny store."""
    own = {}
    for workers in WORKERS:
        with ready_server(TINY_STORE, workers, overrides):
            libraries = server_bytes(TINY_STORE)
        with ready_server(crowd, workers, overrides) as (_, seconds):
            busy = round(cpu_seconds(crowd), 1)
            own[workers] = server_bytes(crowd) - libraries
        megabytes = {"libraries_mb": round(libraries / 1e6), "own_mb": round(own[workers] / 1e6)}
        show(
            users=CROWD,
            workers=workers,
            start_seconds=seconds,
            start_cpu_seconds=busy,
            **megabytes,
            over_one_worker=f"{own[workers] / own[1] - 1:.0%}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures the HTTP server.")
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("--only", choices=["latency", "start"])
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    given = parser.parse_args()
    if given.only != "start":
        with tempfile.TemporaryDirectory() as scratch:
            copy = Store(shutil.copytree(ta_feng_store(given.data, given.folder), f"{scratch}/store"))
            for count in WORKERS:
                requests = traffic_of(copy, pd.read_parquet(given.folder / "items.parquet"))
                measure_latency(copy, requests, count, given.seconds, given.overrides)
    if given.only != "latency":
        measure_start(crowd_store(given.data, given.folder), given.overrides)
