"""How the whole `run` grows with ten times the users and events.

    python -m benchmarks.run_scale DATA [--set KEY=VALUE ...]

The small log is three in ten of Ta-Feng's users. The large one is three copies of it, each with users and
items of its own. The epochs are fixed, so that early stopping does not decide the result.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.command import run, show
from benchmarks.dated_logs import LOGS
from benchmarks.tree_usage import tree_usage

COPIES = 3
SETTINGS = ("train.epochs=2", "recommend.horizon_days=7")


def logs(events: pd.DataFrame) -> list[pd.DataFrame]:
    users = events["user_id"].drop_duplicates().sample(frac=COPIES / 10, random_state=0)
    copies = (
        events.assign(user_id=f"{copy}-" + events["user_id"], item_id=f"{copy}-" + events["item_id"])
        for copy in range(COPIES)
    )
    return [events[events["user_id"].isin(users)], pd.concat(copies)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Times a run on a log, and on one of ten times the size.")
    parser.add_argument("data", type=Path, help=f"holds {LOGS['ta-feng'].file}")
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for events in logs(LOGS["ta-feng"].read(arguments.data)):
        with tempfile.TemporaryDirectory() as folder:
            events.to_parquet(log := Path(folder, "log.parquet"), index=False)
            with tree_usage() as usage:
                result = run(log, Path(folder, "store"), [*SETTINGS, *arguments.set])
        sizes = {name: result["dataset"][name] for name in ("users", "events", "items")}
        outcome = {"sources": result["blend"]["sources"], "promoted": result["promoted"]}
        show(**sizes, **outcome, seconds=result["seconds"], **usage)


if __name__ == "__main__":
    main()
