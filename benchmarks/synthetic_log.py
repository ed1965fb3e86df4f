"""Writes a large synthetic event log as Parquet files, one for each day.

    python -m benchmarks.synthetic_log FOLDER --events 50000000 --users 2000000 --items 1000000

Activity and popularity follow power laws, and ids are text. The log is for measuring speed and memory:
beyond popularity there is nothing in it to learn.
"""

import argparse
import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

DAYS = 50
FIRST_DAY = date(2024, 1, 1)
LAST_DAY = FIRST_DAY + timedelta(days=DAYS - 1)


class Population:
    """Ids of which the `r`-th most frequent is drawn in proportion to `(r + 10) ** -skew`."""

    def __init__(self, prefix: str, size: int, skew: float, random: np.random.Generator) -> None:
        digits = pc.utf8_lpad(pa.array(random.permutation(size)).cast(pa.string()), 9, "0")
        self._ids = pc.binary_join_element_wise(prefix, digits, "-")
        weights = (np.arange(size) + 10.0) ** -skew
        self._shares = weights / weights.sum()
        self._random = random

    def draw(self, count: int, day: int) -> pa.Array:
        """One day's ids. Each id has a day on which it is sure to come, so all of them occur."""
        sure = np.arange(day, len(self._ids), DAYS)[:count]
        drawn = self._random.choice(len(self._ids), count - len(sure), p=self._shares)
        return self._ids.take(self._random.permutation(np.concatenate([sure, drawn])))


def write_log(folder: Path, events: int, users: int, items: int, seed: int = 0) -> None:
    """Leaves a folder that exists as it is."""
    if folder.exists():
        return
    draft = folder.with_name(f"{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    random = np.random.default_rng(seed)
    shoppers, products = Population("user", users, 0.6, random), Population("item", items, 1.0, random)
    for day in range(DAYS):
        count = len(range(day, events, DAYS))
        midnight = np.datetime64(FIRST_DAY + timedelta(days=day), "ms")
        times = midnight + np.sort(random.integers(86_400_000, size=count))
        table = pa.table(
            {
                "user_id": shoppers.draw(count, day),
                "item_id": products.draw(count, day),
                "timestamp": pa.array(times, pa.timestamp("ms", "UTC")),
            }
        )
        pq.write_table(table, draft / f"{FIRST_DAY + timedelta(days=day)}.parquet")
    draft.rename(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a large synthetic event log.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--users", type=int, default=200_000)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    write_log(**vars(parser.parse_args()))
