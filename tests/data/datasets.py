"""Small logs, and datasets built from them and read back as plain Python values."""

import io
from datetime import date

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.outputs import RecommendSettings
from rec_pipeline.config.split import LeaveOneOutSplit
from rec_pipeline.data.events import ingest
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.build import build_dataset

DAY = 86_400
START = 19_723 * DAY  # 2024-01-01
LATER = date(2024, 12, 31)
LEAVE_ONE_OUT = LeaveOneOutSplit()


def random_log(seed=0, events=3000, users=200, items=150, days=30):
    """Skewed and out of order, with ties, repeated rows, and items that first appear late."""
    random = np.random.default_rng(seed)
    day = random.integers(days, size=events)
    log = pd.DataFrame(
        {
            "user_id": [f"u{user}" for user in (users * random.random(events) ** 3).astype(int)],
            "item_id": [
                f"i{item}" for item in (items * (day + 1) / days * random.random(events)).astype(int)
            ],
            "timestamp": START + day * DAY + random.choice([0, DAY // 2, DAY - 1], events),
        }
    )
    return pd.concat([log, log.sample(events // 20, random_state=seed)], ignore_index=True)


def log_of(**histories):
    """`ann="a0 b1"` gives the user ann the item a on day 0 and b on day 1."""
    rows = [
        (user, event[0], START + int(event[1:]) * DAY)
        for user, history in histories.items()
        for event in history.split()
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def build(folder, logs, split=LEAVE_ONE_OUT, as_of=LATER, recommend=None, **settings):
    """Writes each log as a file under `folder`, in place of earlier ones, and builds a dataset there."""
    files.remove(f"{folder}/log")
    for number, log in enumerate(logs if isinstance(logs, list) else [logs]):
        files.create(f"{folder}/log/{number:02}.csv", log.to_csv(index=False).encode())
    store, data = Store(f"{folder}/store"), DataSettings(events=f"{folder}/log", **settings)
    return build_dataset(store, ingest(store, data), as_of, data, split, RecommendSettings(**recommend or {}))


def table(dataset, name):
    return pq.read_table(io.BytesIO(dataset.read(name)))


def ids(dataset, side):
    return table(dataset, f"{side}s.parquet")[f"{side}_id"].to_pylist()


def histories(dataset, part):
    """User id to `(item id, Unix seconds)` pairs, read without `Shards`. A target comes last."""
    users, items = ids(dataset, "user"), ids(dataset, "item")
    found = {}
    for name in dataset.names(f"{part}/"):
        for row in table(dataset, name).to_pylist():
            events = list(zip(row["items"], row["times"], strict=True))
            if "target" in row:
                events.append((row["target"], row["target_time"]))
            assert users[row["user"]] not in found
            found[users[row["user"]]] = [(items[item], time // 10**6) for item, time in events]
    return found


def words(dataset, part):
    """User id to its items in one string, for logs made by `log_of`."""
    return {user: "".join(item for item, _ in events) for user, events in histories(dataset, part).items()}
