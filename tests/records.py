"""Synthetic impressions and edges, and the graph's steps over them on the lab's ranks."""

from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from safetensors.numpy import load

from rec_pipeline.cli.planning import plan_cluster
from rec_pipeline.config.loading import load_project
from rec_pipeline.lifecycle.champion import decide
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.lifecycle.dataset import make_dataset, read_events
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.report import write_report
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import DENSE, row_blocks
from rec_pipeline.tasks.registry import open_pipeline
from tests.nights import released

LAST_DAY = date(2024, 1, 30)
SHARED = (
    *("train.precision=fp32", "compute.device=cpu", "compute.threads=1", "compute.ranks=1"),
    *("tracking.loggers=[]", "split.validation_days=4", "split.test_days=4", "evaluation.resamples=100"),
)
RANKER = (
    "impressions={labels: {click: {}, buy: {score_weight: 5}}, dense: [price], weight_column: weight,"
    " user_column: user, item_column: item, vectors: {taste: {size: 2}}, categorical: {item: {table: item},"
    " seen: {table: item, multi: true, weights: dwell}, user: {buckets: 64}, colour: {}}}",
    *("model.kind=masknet", "model.width=8", "model.tower=[16]", "train.epochs=3", "train.batch_size=256"),
    "train.optimizer.rate=0.005",
)
GRAPH = ("model.kind=kge", "model.width=16", "model.negatives=32", "train.epochs=4", "train.batch_size=256")
PLAIN_SGD = (
    *("train.optimizer.kind=sgd", "train.optimizer.rate=0.1", "train.epochs=1"),
    *("train.table_optimizer.kind=sgd", "train.table_optimizer.rate=0.5"),
)


def _times(random, count):
    return np.sort(1704067200 + random.integers(30 * 86400, size=count))


def impressions(count=12_000):
    """A click needs the price, the colour and the item; a purchase the taste and the items seen."""
    random = np.random.default_rng(0)
    items, seen = random.integers(30, size=count), random.integers(30, size=(count, 2))
    prices, tastes = random.lognormal(3, 1, count), random.normal(size=(count, 2))
    colours = random.choice(["red", "green", "blue"], count)
    click = 2.0 * (colours == "red") + 2.0 * (items % 2) - 1.5 * (np.log(prices) - 3) - 3
    buy = 2.0 * np.sign(tastes[:, 0] - tastes[:, 1]) + 1.5 * (seen < 10).sum(1) - 4
    return pd.DataFrame(
        {
            "timestamp": _times(random, count),
            "user": [f"u{number}" for number in random.integers(200, size=count)],
            "item": [f"i{number}" for number in items],
            "seen": [f"i{first}|i{second}" for first, second in seen],
            "dwell": "2|1",
            "colour": colours,
            "price": prices.round(2),
            "taste": [f"{first:.3f}|{second:.3f}" for first, second in tastes],
            "weight": random.integers(1, 4, count),
            "click": (random.logistic(size=count) < click).astype(int),
            "buy": random.logistic(size=count) < buy,
        }
    )


def edges(count=5000):
    """Users follow those of their own tenth, and buy the items of the next tenth."""
    random = np.random.default_rng(0)
    users, buys = random.integers(300, size=count), random.random(count) < 0.5
    others = (users + buys) % 10 + 10 * np.where(buys, *random.integers([[20], [30]], size=(2, count)))
    return pd.DataFrame(
        {
            "timestamp": _times(random, count),
            "source": [f"{number:03d}" for number in users],
            "source_type": "user",
            "relation": np.where(buys, "buys", "follows"),
            "destination": [f"{number:03d}" for number in others],
            "destination_type": np.where(buys, "item", "user"),
        }
    )


class Bench:
    """One log, and models of it."""

    def __init__(self, lab, folder: Path, rows, settings):
        self.lab, self.rows, self.settings, self.events = lab, rows, settings, folder / "log.csv"
        rows.to_csv(self.events, index=False)

    def trained(self, *overrides, store=None, day=LAST_DAY, hook=()):
        store = store or Store(str(self.lab.new_folder()))
        places = (f"store={store.uri}", f"data.events={self.events}")
        project = load_project(overrides=[*places, *SHARED, *self.settings, *overrides])
        dataset = make_dataset(open_pipeline(project, store), read_events(open_pipeline(project, store)), day)
        launch = self.lab.pool.doing(*([f"tests.hooks:{hook[0]}", *hook[1:]] if hook else []))
        checkpoint = train(open_pipeline(project, store, launch), dataset)
        return SimpleNamespace(store=store, project=project, dataset=dataset, checkpoint=checkpoint)

    def evaluated(self, *overrides, **options):
        run, pool = self.trained(*overrides, **options), self.lab.pool
        run.embeddings = embed_items(open_pipeline(run.project, run.store, pool), run.checkpoint)
        run.evaluation = evaluate(open_pipeline(run.project, run.store, pool), run.embeddings)
        run.metrics = run.evaluation.facts["metrics"]
        return run

    def night(self, *overrides, **options):
        run = self.evaluated(*overrides, **options)
        run.verdict = decide(open_pipeline(run.project, run.store, self.lab.pool), run.evaluation)
        run.report = write_report(open_pipeline(run.project, run.store), run.evaluation, run.verdict)
        return released(self.lab, run)


def weights_of(checkpoint):
    tables = {name.split("/")[1] for name in checkpoint.names("tables/")}
    return load(checkpoint.read(DENSE)) | {
        table: np.vstack(
            [rows for _, rows in row_blocks(checkpoint.names(f"tables/{table}/"), checkpoint.read)]
        )
        for table in tables
    }


def assert_same_weights(ours, theirs):
    found, expected = weights_of(ours.checkpoint), weights_of(theirs.checkpoint)
    assert found.keys() == expected.keys()
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], atol=5e-5, rtol=0, err_msg=name)


def assert_planned_as_trained(run):
    planned, trained = plan_cluster(run.project, [], None, None)["tables"], run.checkpoint
    assert {table["name"] for table in planned} == {line["table"] for line in trained.facts["plan"]}
    for table in planned:
        blocks = row_blocks(trained.names(f"tables/{table['name']}/"), trained.read)
        assert table["rows"] == sum(len(rows) for _, rows in blocks)
