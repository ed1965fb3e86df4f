"""The stores that `serving` measures. One that exists is left as it is."""

import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.command import run
from benchmarks.dated_logs import LOGS
from rec_pipeline.config.loading import load_project
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.recommend import recommend
from rec_pipeline.lifecycle.dataset import make_dataset, read_events
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts
from rec_pipeline.tasks.recommend.policy import Policy
from rec_pipeline.tasks.registry import load_worker, open_pipeline

TA_FENG = LOGS["ta-feng"]
CROWD = 2_000_000
_EVENTS_A_USER = 10
_USERS_A_FILE = 250_000
_QUICK = ("train.epochs=1", "train.warm.epochs=1", "gate.tolerance=1")
"""A request costs the same however well the network is trained."""


def ta_feng_store(data: Path, folder: Path) -> Path:
    """Two champions a week apart, with all sources, and a catalogue with a `category` and a `price`."""
    if not (store := folder / "ta-feng").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows, events = pd.read_csv(data / TA_FENG.file, dtype=str), TA_FENG.read(data)
        items = pd.DataFrame({"item_id": rows["PRODUCT_ID"], "category": rows["PRODUCT_SUBCLASS"]})
        items["price"] = rows["SALES_PRICE"].astype(int) / rows["AMOUNT"].astype(int)
        items.drop_duplicates("item_id").to_parquet(folder / "items.parquet", index=False)
        for cut in TA_FENG.cuts(2)[::-1]:
            log = folder / f"events-{cut.as_of}.parquet"
            events[events["timestamp"].dt.date <= cut.as_of].to_parquet(log, index=False)
            run(log, folder / "draft", [f"data.items={folder}/items.parquet", *_QUICK])
        (folder / "draft").rename(store)
    return store


def crowd_store(data: Path, folder: Path) -> Path:
    """The later champion, applied to synthetic users who each copy a customer's latest events.

    A blend would take an hour for so many lists, so they hold the trending items instead.
    They have the size and the form of a blend's, and the server loads them as such.
    """
    if not (store := folder / "crowd").exists():
        draft = shutil.copytree(ta_feng_store(data, folder), folder / "crowd-draft", dirs_exist_ok=True)
        _write_crowd(
            pd.read_parquet(folder / f"events-{TA_FENG.latest.as_of}.parquet"), folder / "crowd-events"
        )
        places = [
            f"store={draft}",
            f"data.events={folder}/crowd-events",
            f"data.items={folder}/items.parquet",
        ]
        periods = ["recommend.horizon_days=7", "split.validation_days=7", "split.test_days=7"]
        pipeline = open_pipeline(load_project(overrides=[*places, *periods]), launch=_trending_lists)
        dataset = make_dataset(pipeline, read_events(pipeline), TA_FENG.latest.as_of)
        # Nothing is tested here, so the counts at the held-out periods are not worth their time.
        with mock.patch.object(SequenceDatasetFacts, "cuts", return_value=range(0)):
            refresh_lists(pipeline, tonight=dataset)
        draft.rename(store)
    return store


def _trending_lists(job: Job) -> list[Answer]:
    """Does a rank's work in this process, with the policy's fill in the place of its blend."""
    answer = Policy.answer
    with mock.patch.object(Policy, "answer", lambda own, *rest: answer(replace(own, source=own.fill), *rest)):
        return [
            recommend(
                load_worker(job.task.name),
                job,
                mock.Mock(number=0, device="cpu", placement=mock.Mock(ranks=1)),
            )
        ]


def _write_crowd(events: pd.DataFrame, folder: Path) -> None:
    latest = events.sort_values("timestamp", kind="stable").groupby("user_id").tail(_EVENTS_A_USER)
    customers = list(latest.groupby("user_id").indices.values())
    table = pa.Table.from_pandas(latest, preserve_index=False).drop_columns("user_id")
    folder.mkdir(exist_ok=True)
    for first in range(0, CROWD, _USERS_A_FILE):
        users = np.arange(first, first + _USERS_A_FILE)
        copied = [customers[user % len(customers)] for user in users]
        ids = pc.binary_join_element_wise("synthetic-user", pa.array(users).cast(pa.string()), "-")
        owners = ids.take(np.arange(len(users)).repeat(list(map(len, copied))))
        pq.write_table(
            table.take(np.concatenate(copied)).append_column("user_id", owners), folder / f"{first}.parquet"
        )
