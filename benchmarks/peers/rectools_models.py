"""RecTools' EASE, ALS and SASRec, each with the `Dataset` that suits it.

Events have one row for each user, item and day, with its `age` in days.
"""

import time
from typing import Any

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import EASEModel, ImplicitALSWrapperModel, SASRecModel
from rectools.models.base import ModelBase

from benchmarks.period import PAIR

Settings = dict[str, Any]
Fitted = tuple[ModelBase, Dataset]

FULL_SOFTMAX_ITEMS = 4000
MAX_LENGTH = 100


def as_dataset(events: pd.DataFrame, half_life: float | None = None) -> Dataset:
    """Weights halve every `half_life` days, and RecTools adds those of one user and item."""
    weights = np.exp2(-events["age"] / half_life).clip(lower=1e-6) if half_life else 1.0
    columns = {Columns.Datetime: events["timestamp"], Columns.Weight: weights}
    return Dataset.construct(events[PAIR].assign(**columns))


def ease(events: pd.DataFrame, half_life: float | None, regularization: float, items: int) -> Fitted:
    """On the most active `items`, since it inverts a dense matrix of them all."""
    activity = np.exp2(-events["age"] / (half_life or np.inf)).groupby(events["item_id"]).sum()
    dataset = as_dataset(events[events["item_id"].isin(activity.nlargest(items).index)], half_life)
    return EASEModel(regularization, recommend_n_threads=1).fit(dataset), dataset


def als(events: pd.DataFrame, half_life: float | None, **settings: Any) -> Fitted:
    dataset = as_dataset(events, half_life)
    inner = AlternatingLeastSquares(**settings, num_threads=1, random_state=0, use_gpu=False)
    return ImplicitALSWrapperModel(inner).fit(dataset), dataset


class CpuBudget(Callback):
    """Stops training after some processor time, so that a busy machine does not shorten it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def on_train_start(self, *_: object) -> None:
        self.end = time.process_time() + self.seconds

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        trainer.should_stop = time.process_time() >= self.end


def make_trainer(seconds: float) -> Trainer:
    return Trainer(
        devices=1,
        accelerator="cpu",
        max_epochs=-1,
        callbacks=[CpuBudget(seconds)],
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )


def sasrec(events: pd.DataFrame, train_cpu_seconds: float, **settings: Any) -> Fitted:
    """Every user is padded to one length, so that is the length which covers nine users in ten."""
    seed_everything(0, verbose=False)
    dataset = as_dataset(events)
    model = SASRecModel(
        **settings,
        session_max_len=min(int(events["user_id"].value_counts().quantile(0.9)), MAX_LENGTH),
        loss="softmax" if events["item_id"].nunique() <= FULL_SOFTMAX_ITEMS else "sampled_softmax",
        get_trainer_func=make_trainer,
        get_trainer_func_kwargs={"seconds": train_cpu_seconds},
    )
    return model.fit(dataset), dataset
