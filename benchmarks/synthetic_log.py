"""Writes a large synthetic event log as Parquet files, one for each day.

    python -m benchmarks.synthetic_log FOLDER --events 50000000 --users 2000000 --items 1000000

Activity and popularity follow power laws, and ids are text. The log is for measuring speed and memory:
beyond popularity, and favourites if they are asked for, there is nothing in it to learn.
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
FAVOURITES = 4
FIRST_DAY = date(2024, 1, 1)
LAST_DAY = FIRST_DAY + timedelta(days=DAYS - 1)


class Population:
    """Ids of which the `r`-th most frequent is drawn in proportion to `(r + 10) ** -skew`."""

    def __init__(self, prefix: str, size: int, skew: float, random: np.random.Generator) -> None:
        digits = pc.utf8_lpad(pa.array(random.permutation(size)).cast(pa.string()), 9, "0")
        self.ids = pc.binary_join_element_wise(prefix, digits, "-")
        weights = (np.arange(size) + 10.0) ** -skew
        self._shares = weights / weights.sum()
        self._random = random

    def draw(self, count: int) -> np.ndarray:
        return self._random.choice(len(self.ids), count, p=self._shares)

    def of_day(self, count: int, day: int) -> np.ndarray:
        """Places in `ids`. Each id has a day on which it is sure to come, so all of them occur."""
        sure = np.arange(day, len(self.ids), DAYS)[:count]
        return self._random.permutation(np.concatenate([sure, self.draw(count - len(sure))]))


def write_log(folder: Path, events: int, users: int, items: int, seed: int = 0, repeats: float = 0) -> None:
    """Leaves a folder that exists as it is. About that share of `repeats` are of a user's favourites."""
    if folder.exists():
        return
    draft = folder.with_name(f"{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    random = np.random.default_rng(seed)
    shoppers, products = Population("user", users, 0.6, random), Population("item", items, 1.0, random)
    favourites = products.draw(users * FAVOURITES).reshape(users, -1) if repeats else None
    for day in range(DAYS):
        count = len(range(day, events, DAYS))
        midnight = np.datetime64(FIRST_DAY + timedelta(days=day), "ms")
        times = midnight + np.sort(random.integers(86_400_000, size=count))
        who, what = shoppers.of_day(count, day), products.of_day(count, day)
        if favourites is not None:
            again = np.flatnonzero((random.random(count) < repeats) & (what % DAYS != day))
            what[again] = favourites[who[again], random.integers(FAVOURITES, size=len(again))]
        table = pa.table(
            {
                "user_id": shoppers.ids.take(who),
                "item_id": products.ids.take(what),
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
