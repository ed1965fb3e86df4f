"""What the benchmarks share: the public data sets, and running the real command."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def events_of(data: Path, preset: str) -> Path:
    """`data` is the folder of the public data sets."""
    return data / ("beauty/events.csv" if preset.startswith("beauty") else "ml-1m/ratings.dat")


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


def show(**figures: object) -> None:
    print(json.dumps(figures), flush=True)
