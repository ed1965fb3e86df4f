import json
import sqlite3

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from tests.lab import ONLY_LAST_VALIDATED, STRATEGIES

TENSORBOARD = ("tracking.loggers=[tensorboard]", "tracking.log_every=2")


def scalars(trained):
    events = EventAccumulator(f"{trained.store.uri}/logs/{trained.checkpoint.version}").Reload()
    assert b'"batch_size": 64' in events.Tensors("settings/text_summary")[0].tensor_proto.string_val[0]
    return {tag: {one.step: one.value for one in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def test_tensorboard_gets_the_figures_and_logging_changes_no_weight(lab):
    settings = ("train.schedule.warmup_steps=4", "model.similarity.kind=dot")  # Which starts at chance.
    trained = lab.train(*TENSORBOARD, *settings)
    logged = scalars(trained)
    assert list(logged["train/loss"]) == [2, 4, 5, 6, 8, 10]
    assert logged["train/rate"][2] == pytest.approx(logged["train/rate"][4] / 2)
    assert logged["validation/ndcg@10"][10] == pytest.approx(
        trained.facts["history"]["validations"][-1]["metrics"]["ndcg@10"]
    )
    assert logged["train/loss_over_chance"][2] == pytest.approx(1, abs=0.1)
    assert logged["train/top_5_lift"][10] == pytest.approx(logged["train/top_5"][10] * 25 / 5)
    positive = ["train/gradient_norm", "train/targets_per_second", "memory/peak_bytes"]
    assert all(logged[tag][10] > 0 for tag in [*positive, "time/data", "time/forward", "time/backward"])
    assert trained.sha == lab.train(*settings).sha


@pytest.mark.parametrize("strategy", ["torchrec", "zero3"])
def test_weight_figures_cover_what_is_divided_over_the_ranks(lab, strategy):
    chosen = (
        "tracking.weight_reductions=[norm, mean, max_abs]",
        "tracking.weight_prefixes=[tables, encoder.pos]",
    )
    trained = lab.train(*TENSORBOARD, *STRATEGIES[strategy], *chosen, ONLY_LAST_VALIDATED)
    logged = {tag: values[10] for tag, values in scalars(trained).items() if tag.startswith("model/")}
    expected = {}
    for name in ("tables.item", "encoder.positions"):
        values = trained.weights[name]
        reduced = {"norm": np.linalg.norm(values), "mean": values.mean(), "max_abs": np.abs(values).max()}
        expected |= {f"model/{reduction}/{name}": value for reduction, value in reduced.items()}
    norms = np.linalg.norm(trained.weights["tables.item"], axis=1)
    for rank, held in enumerate(np.split(norms, 2) if strategy == "torchrec" else [norms, norms]):
        expected[f"model/row_norm/tables.item/rank_{rank}"] = held.mean()
    assert logged == pytest.approx(expected, rel=1e-4, abs=1e-7)


def test_tensorboard_files_reach_a_bucket(lab, bucket, gcs_proxy):
    endpoint = [f"{name}={value}" for name, value in gcs_proxy.environment.items()]
    trained = lab.train(*TENSORBOARD, store=Store(f"{bucket}/store"), hook=["environment", *endpoint])
    [events] = files.list_files(f"{bucket}/store/logs/{trained.checkpoint.version}")
    assert files.read_bytes(events.uri).count(b"validation/ndcg@10") == 2


def test_wandb_and_mlflow_offline(lab, tmp_path):
    offline = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CONSOLE": "off",
        **dict.fromkeys(["WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"], tmp_path),
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    hook = ["environment", *(f"{name}={value}" for name, value in offline.items())]
    trained = lab.train("tracking.loggers=[wandb, mlflow]", "tracking.project=shop", hook=hook)
    last = trained.facts["history"]["validations"][-1]["metrics"]["ndcg@10"]

    [run] = tmp_path.glob(f"wandb/offline-run-*/run-{trained.checkpoint.version}.wandb")
    assert all(
        text.encode() in run.read_bytes() for text in ("shop", "train/loss", json.dumps(last), "batch_size")
    )

    database = sqlite3.connect(tmp_path / "mlflow.db")
    query = "select r.name, r.status, e.name from runs r join experiments e using (experiment_id)"
    assert database.execute(query).fetchall() == [(trained.checkpoint.version, "FINISHED", "shop")]
    assert dict(database.execute("select key, value from params"))["train.batch_size"] == "64"
    assert (
        dict(database.execute("select step, value from metrics where key = 'validation/ndcg_at_10'"))[10]
        == last
    )
