"""Times RecTools' SASRec on the leave-one-out training part of a log, and prints JSON.

    .peers/rectools/bin/python benchmarks/peers/rectools_epoch.py EVENTS SETTINGS_JSON

The clock covers making the batches, forward, backward and the optimizer, for some steps after a warm-up.
Every user is padded to one length, so all steps cost the same. With `lists`, `recommend` is timed too.
"""

import json
import logging
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from logs import read_log
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

WARM_UP_STEPS = 2


class Clock(Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, *_: object) -> None:
        self.ends.append(time.perf_counter())


class NoAttentionDropout(Callback):
    """RecTools also drops attention weights, which costs time that the other two do not spend."""

    def on_fit_start(self, _: Trainer, model: torch.nn.Module) -> None:
        for module in model.modules():
            if isinstance(module, torch.nn.MultiheadAttention):
                module.dropout = 0.0


def as_dataset(log: pd.DataFrame) -> Dataset:
    columns = {Columns.Datetime: pd.to_datetime(log["timestamp"], unit="s"), Columns.Weight: 1.0}
    return Dataset.construct(log[["user_id", "item_id"]].assign(**columns))


def make_trainer(**options) -> Trainer:
    return Trainer(
        devices=1,
        accelerator="cpu",
        callbacks=[Clock(), NoAttentionDropout()],
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        **options,
    )


def train(log: pd.DataFrame, settings: dict) -> SASRecModel:
    model = SASRecModel(
        n_factors=settings["width"],
        n_blocks=settings["blocks"],
        n_heads=settings["heads"],
        session_max_len=settings["length"],
        batch_size=settings["batch_size"],
        dropout_rate=settings["dropout"],
        loss=settings["loss"],
        n_negatives=settings["negatives"],
        get_trainer_func=make_trainer,
        get_trainer_func_kwargs={
            "max_steps": WARM_UP_STEPS + settings["steps"],
            "precision": {"fp32": "32-true", "bf16": "bf16-mixed"}[settings["precision"]],
        },
    )
    return model.fit(as_dataset(log[log.groupby("user_id").cumcount(ascending=False) >= 2]))


def pace(model: SASRecModel, steps: int) -> dict:
    [clock] = [callback for callback in model.fit_trainer.callbacks if isinstance(callback, Clock)]
    windows = model.data_preparator.train_dataset.interactions.df
    users = windows[Columns.User].nunique()
    step = (clock.ends[-1] - clock.ends[WARM_UP_STEPS - 1]) / steps
    return {
        "seconds_per_epoch": round(step * users / model.batch_size, 2),
        "targets_per_epoch": len(windows) - users,
    }


def list_seconds(model: SASRecModel, dataset: Dataset) -> float:
    start = time.perf_counter()
    model.recommend(dataset.user_id_map.external_ids, dataset, k=10, filter_viewed=True)
    return round(time.perf_counter() - start, 3)


def main() -> None:
    log, settings = read_log(Path(sys.argv[1])), json.loads(sys.argv[2])
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    torch.set_num_threads(settings["threads"])
    seed_everything(0, verbose=False)
    model, dataset = train(log, settings), as_dataset(log)
    lists = [list_seconds(model, dataset) for _ in range(settings.get("lists", 0))]
    print(json.dumps(pace(model, settings["steps"]) | {"list_seconds": lists}))


if __name__ == "__main__":
    main()
