"""Times an epoch of RecTools' SASRec on the leave-one-out training part of a log, and prints JSON.

    make peers
    .peers/rectools/bin/python benchmarks/peers/rectools_epoch.py ratings.dat --blocks 2 --length 200

The clock covers making the batches, forward, backward and the optimizer. It leaves out reading the file,
building the model and validation. Progress bars, loggers and checkpoints are off.
"""

import argparse
import json
import logging
import os
import statistics
import time
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

WARM_UP_STEPS = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("events", type=Path, help="MovieLens' ratings.dat, or a CSV with user_id, item_id and timestamp")
    add("--width", type=int, default=64)
    add("--blocks", type=int, default=1)
    add("--heads", type=int, default=1)
    add("--length", type=int, default=50)
    add("--batch-size", type=int, default=128)
    add("--dropout", type=float, default=0.2)
    add("--threads", type=int, default=torch.get_num_threads())
    add("--loss", choices=["softmax", "sampled_softmax"], default="softmax")
    add("--negatives", type=int, default=256, help="for each target, with sampled_softmax")
    add("--precision", choices=["32-true", "bf16-mixed"], default="32-true")
    add("--workers", type=int, default=0, help="processes that make batches")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--epochs", type=int, default=1, help="time this many epochs and take the median")
    extent.add_argument("--steps", type=int, help="time this many steps after a warm-up, and extrapolate")
    return parser.parse_args()


def read_training_part(path: Path) -> pd.DataFrame:
    """All but each user's last two events, which test and validate. Ties stay in file order."""
    if path.suffix == ".dat":  # user::item::rating::time
        events = pd.read_csv(path, sep=":", header=None, usecols=[0, 2, 6])
    else:
        events = pd.read_csv(path)[["user_id", "item_id", "timestamp"]]
    events.columns = [Columns.User, Columns.Item, Columns.Datetime]
    events = events.sort_values(Columns.Datetime, kind="stable", ignore_index=True)
    # RecTools sorts again; distinct times keep this order whichever way it does.
    events[Columns.Datetime] = pd.to_datetime(events.index, unit="s")
    events[Columns.Weight] = 1.0
    return events[events.groupby(Columns.User).cumcount(ascending=False) >= 2]


class Clock(Callback):
    """For each epoch, the time of its start and of the end of each step."""

    def __init__(self) -> None:
        self.epochs: list[list[float]] = []

    def on_train_epoch_start(self, trainer, module) -> None:
        self.epochs.append([time.perf_counter()])

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx) -> None:
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        self.epochs[-1].append(time.perf_counter())


def train(arguments: argparse.Namespace) -> SASRecModel:
    model = SASRecModel(
        n_factors=arguments.width,
        n_blocks=arguments.blocks,
        n_heads=arguments.heads,
        session_max_len=arguments.length,
        batch_size=arguments.batch_size,
        dropout_rate=arguments.dropout,
        loss=arguments.loss,
        n_negatives=arguments.negatives,
        dataloader_num_workers=arguments.workers,
        get_trainer_func=make_trainer,
        get_trainer_func_kwargs={
            "max_epochs": arguments.epochs,
            "max_steps": WARM_UP_STEPS + arguments.steps if arguments.steps else -1,
            "precision": arguments.precision,
        },
    )
    return model.fit(Dataset.construct(read_training_part(arguments.events)))


def make_trainer(**options) -> Trainer:
    return Trainer(
        devices=1,
        callbacks=[Clock()],
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        **options,
    )


def measure(model: SASRecModel, extrapolate: bool) -> dict:
    trainer = model.fit_trainer
    [clock] = [callback for callback in trainer.callbacks if isinstance(callback, Clock)]
    windows = model.data_preparator.train_dataset.interactions.df
    users = windows[Columns.User].nunique()
    if extrapolate:
        # Every user is padded to one length, so time goes with users; an epoch's last batch is not full.
        ends = clock.epochs[0][WARM_UP_STEPS : users // model.batch_size + 1]
        if (steps := len(ends) - 1) < 1:
            raise SystemExit("The log is too short to extrapolate from. Leave out --steps.")
        seconds = (ends[-1] - ends[0]) / steps * users / model.batch_size
        method = f"extrapolated from {steps} steps after {WARM_UP_STEPS} to warm up"
    else:
        steps = trainer.global_step
        seconds = statistics.median(times[-1] - times[0] for times in clock.epochs)
        method = f"median of {len(clock.epochs)} whole epochs"
    return {
        "seconds_per_epoch": round(seconds, 3),
        "extrapolated": extrapolate,
        "method": method,
        "steps_timed": steps,
        "steps_per_epoch": trainer.num_training_batches,
        "targets_per_epoch": len(windows) - users,
        "users": users,
        "items": windows[Columns.Item].nunique(),
        "device": trainer.strategy.root_device.type,
    }


def main() -> None:
    arguments = parse_arguments()
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    torch.set_num_threads(arguments.threads)
    seed_everything(0, verbose=False)
    result = measure(train(arguments), extrapolate=bool(arguments.steps)) | {
        "settings": vars(arguments) | {"events": arguments.events.name},
        "allocator": {name: value for name, value in os.environ.items() if name.startswith("MALLOC_")},
        "versions": {name: version(name) for name in ("rectools", "torch", "pytorch-lightning")},
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
