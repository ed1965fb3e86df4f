"""Tiny models, trained for real on a small synthetic shop."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import count
from pathlib import Path
from shutil import copytree
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load

from rec_pipeline.config.loading import load_project
from rec_pipeline.config.project import Project
from rec_pipeline.data.events import ingest
from rec_pipeline.data.synthetic_shop import LAST_DAY, write_shop
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import DENSE, export_table
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline.testing.rank_pool import RankPool

TINY = (
    *("split.kind=leave_one_out", "model.width=16", "model.blocks=1", "model.length=16"),
    *("model.loss.negatives=24", "train.batch_size=64", "train.epochs=2", "train.precision=fp32"),
    *("compute.device=cpu", "compute.threads=1", "compute.ranks=1", "tracking.loggers=[]"),
)

PLAIN_SGD = (
    *("train.optimizer.kind=sgd", "train.optimizer.rate=0.1", "model.dropout=0"),
    *("train.table_optimizer.kind=sgd", "train.table_optimizer.rate=0.1"),
)
"""Under these a wrongly scaled gradient shows in the weights. Adam and Adagrad would hide it."""

ONLY_LAST_VALIDATED = "train.validate_every_epochs=1000"


@dataclass
class Trained:
    store: Store
    checkpoint: Artifact

    @property
    def facts(self) -> dict[str, Any]:
        return self.checkpoint.facts

    @property
    def sha(self) -> str:
        return self.facts["weights_sha256"]

    @property
    def weights(self) -> dict[str, np.ndarray]:
        if not self.checkpoint.names("tables/"):
            return load(self.checkpoint.read(DENSE))
        with files.scratch_folder() as folder:
            export_table(self.checkpoint, "item", folder / "rows.parquet")
            table = np.stack(pd.read_parquet(folder / "rows.parquet")["vector"].tolist())
        return load(self.checkpoint.read(DENSE)) | {"tables.item": table}


def assert_same_weights(ours: Trained, theirs: Trained, tolerance: float = 2e-5) -> None:
    expected = theirs.weights
    assert ours.weights.keys() == expected.keys()
    for name, values in ours.weights.items():
        np.testing.assert_allclose(values, expected[name], atol=tolerance, rtol=0, err_msg=name)


class Lab:
    def __init__(self, folder: Path, pool: RankPool, hooks: str = RankPool.__module__) -> None:
        """`hooks` is the module of the functions that `train` can name."""
        self.pool, self._hooks = pool, hooks
        self.events, self.items = write_shop(str(folder), users=300, items=60)
        self._folder, self._numbers = folder, count()
        self._trained: dict[tuple[str, ...], Trained] = {}
        self._template = Store(str(folder / "template"))
        self.dataset(self._template)

    def new_store(self) -> Store:
        """With the dataset already in it."""
        return self.copy(self._template)

    def copy(self, store: Store) -> Store:
        return Store(str(copytree(store.uri, self.new_folder())))

    def new_folder(self) -> Path:
        return self._folder / f"store-{next(self._numbers)}"

    def log(self) -> pd.DataFrame:
        return pd.concat(map(pd.read_csv, sorted(Path(self.events).iterdir())), ignore_index=True)

    def project(self, store: Store, *overrides: str) -> Project:
        places = (f"store={store.uri}", f"data.events={self.events}", f"data.items={self.items}")
        return load_project(overrides=[*places, *TINY, *overrides])

    def dataset(self, store: Store, *overrides: str, day: date = LAST_DAY) -> Artifact:
        project = self.project(store, *overrides)
        events = ingest(store, project.data)
        return build_dataset(store, events, day, project.data, project.split, project.recommend)

    def train(self, *overrides: str, store: Store | None = None, hook: Sequence[object] = ()) -> Trained:
        store = store or self.new_store()
        launch = self.pool.doing(*([f"{self._hooks}:{hook[0]}", *hook[1:]] if hook else []))
        return Trained(
            store,
            train(
                open_pipeline(self.project(store, *overrides), store, launch), self.dataset(store, *overrides)
            ),
        )

    def reference(self, *overrides: str) -> Trained:
        """Trained once for all tests, which leave it unchanged."""
        if overrides not in self._trained:
            self._trained[overrides] = self.train(*overrides)
        return self._trained[overrides]
