"""What the benchmarks share: the public data sets, and running the real command."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rec_pipeline.config.placement import place
from rec_pipeline.config.project import Project
from rec_pipeline.launch.torchrun import ALLOCATOR

ROOT = Path(__file__).parents[1]
REPEATS = 3
SASREC_PRESETS = ("beauty-sasrec", "ml1m-sasrec")
DATA_SETS = {
    "beauty": "beauty/events.csv",
    "ml1m": "ml-1m/ratings.dat",
    "census": "census-income",
    "umls": "graphs/umls",
    "wn18rr": "graphs/WN18RR",
}


def events_of(data: Path, preset: str) -> Path:
    """`data` is the folder of the public data sets."""
    return data.resolve() / DATA_SETS[preset.partition("-")[0]]


def catalogue_of(data: Path) -> str:
    return f"data.items={data}/beauty/items.csv"


def run_command(
    events: object, store: Path, overrides: Iterable[str], preset: str | None = None
) -> list[str]:
    command = [Path(sys.executable).with_name("rec-pipeline"), "run", "--events", events, "--store", store]
    command += [part for override in overrides for part in ("--set", override)]
    return [*map(str, command), "--json", *(["--preset", preset] if preset else [])]


def environment(store: Path) -> dict[str, str]:
    """Keeps Dagster's history beside the store, so that it goes when the store does."""
    return os.environ | {"DAGSTER_HOME": f"{store}-dagster"}


def run(events: object, store: Path, overrides: Iterable[str], preset: str | None = None) -> dict[str, Any]:
    """What `run --json` prints, with the whole command's `seconds`."""
    start = time.perf_counter()
    command = run_command(events, store, overrides, preset)
    done = subprocess.run(command, env=environment(store), stdout=subprocess.PIPE, check=True, timeout=3600)
    return json.loads(done.stdout) | {"seconds": round(time.perf_counter() - start, 1)}


def peer(name: str, *arguments: object, script: str = "epoch") -> dict[str, Any]:
    """What that library's script prints, run in its own environment with our allocator settings."""
    command = [ROOT / f".peers/{name}/bin/python", ROOT / f"benchmarks/peers/{name}_{script}.py", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        settings = ALLOCATOR | os.environ | {"PYSTOW_HOME": folder, "PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            list(map(str, command)), cwd=folder, env=settings, capture_output=True, text=True, timeout=3600
        )
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def same_model(project: Project) -> dict[str, Any]:
    """For a peer's SASRec. RecTools draws negatives for each target, so it gets no more than 256."""
    return project.model.model_dump(
        include={"width", "blocks", "heads", "length", "expansion", "dropout"}
    ) | {
        "negatives": min(project.model.loss.negatives, 256),
        "batch_size": project.train.batch_size,
        "threads": place(project.compute).threads,
    }


def show(**figures: object) -> None:
    print(json.dumps(figures), flush=True)
