"""Rankers, trained for real on synthetic impressions."""

from datetime import timedelta

import pandas as pd
import pytest

from rec_pipeline.errors import InputError, StoppedError
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline
from tests.records import LAST_DAY, PLAIN_SGD, RANKER, Bench, assert_planned_as_trained, assert_same_weights


@pytest.mark.parametrize(
    "model",
    [
        ["model.arrangement=serial"],
        ["model.kind=dlrm", "model.top=[32]"],
        ["model.kind=dcn", "model.top=[32]", "model.rank=8"],
    ],
    ids=" ".join,
)
def test_each_model_learns_each_label(bench, model):
    metrics = bench.evaluated(*model).metrics
    assert metrics["auc/click"] > 0.8 and metrics["auc/buy"] > 0.8


def test_a_night_ends_with_a_champion_and_a_calibration_plot(champion):
    assert champion.metrics["auc"] > 0.83 and champion.obstacle is None and champion.refit.facts["sane"]
    page = champion.report.read("report.html").decode()
    assert "Calibration" in page and f"{champion.metrics['auc/buy']:.4f}" in page


def test_probabilities_are_calibrated_after_down_sampling_and_weighted_positives(bench, champion):
    skewed = ("impressions.negative_rate=0.25", "impressions.labels.buy.positive_weight=3")
    run = bench.evaluated(*skewed, "train.epochs=6", "train.schedule.kind=linear")
    assert run.dataset.facts["train_events"] < 0.7 * champion.dataset.facts["train_events"]
    assert run.evaluation.facts["users"] == champion.evaluation.facts["users"]
    for label in ("click", "buy"):
        assert run.metrics[f"calibration/{label}"] == pytest.approx(1, abs=0.12)


@pytest.fixture(scope="module")
def on_one_rank(bench):
    return bench.trained(*PLAIN_SGD)


@pytest.mark.parametrize(
    "placement",
    [
        ["compute.strategy=ddp", "train.accumulation=2"],
        [
            "compute.sharding.pinned={item: column_wise, colour: data_parallel}",
            "compute.sharding.pipeline=true",
        ],
        ["compute.strategy=deepspeed", "compute.deepspeed.stage=3"],
    ],
    ids=["ddp", "torchrec", "zero3"],
)
def test_two_ranks_learn_what_one_does(bench, on_one_rank, placement):
    run = bench.trained(*PLAIN_SGD, "compute.ranks=2", *placement)
    assert run.checkpoint.facts["tables"] == ("sharded" if "sharding" in placement[0] else "local")
    assert_same_weights(run, on_one_rank)
    validated = [own.checkpoint.facts["best"]["metrics"] for own in (run, on_one_rank)]
    assert validated[0] == pytest.approx(validated[1], rel=1e-3)


def test_metrics_are_the_same_on_any_number_of_ranks(bench, champion, lab):
    store = lab.copy(champion.store)
    compute = champion.project.compute.model_copy(update={"ranks": 2})
    evaluation = champion.project.evaluation.model_copy(update={"resamples": 101})
    project = champion.project.model_copy(
        update={"store": store.uri, "compute": compute, "evaluation": evaluation}
    )
    assert (
        evaluate(open_pipeline(project, store, lab.pool), champion.embeddings).facts["metrics"]
        == champion.metrics
    )


def test_sharded_training_resumes_bit_for_bit(bench, lab):
    settings, store = ("compute.ranks=2", "train.epochs=1", "model.dropout=0.1"), Store(str(lab.new_folder()))
    with pytest.raises(StoppedError):
        bench.trained(*settings, store=store, hook=["stop_after", 9])
    resumed, unbroken = (bench.trained(*settings, store=own).checkpoint.facts for own in (store, None))
    assert resumed["resumed_from_step"] == 9 and resumed["weights_sha256"] == unbroken["weights_sha256"]


def test_the_next_night_starts_warm_and_faces_the_champion(bench):
    first = bench.night(day=LAST_DAY - timedelta(days=5))
    second = bench.night("gate.tolerance=0.5", store=first.store)
    assert second.checkpoint.facts["lineage"]["parent"] == first.checkpoint.version
    assert {check["name"]: check["passed"] for check in second.verdict.facts["checks"]}["champion"]


def test_held_out_days_shape_no_statistic_and_no_vocabulary(bench, champion, lab, tmp_path):
    rows = bench.rows.copy()
    rows.loc[pd.to_datetime(rows["timestamp"], unit="s") >= "2024-01-23", ["colour", "price"]] = [
        "mauve",
        1e6,
    ]
    changed = Bench(lab, tmp_path, rows, RANKER).trained("train.max_steps=1")
    assert set(read_parquet(changed.checkpoint, "ids/colour.parquet")["id"].to_pylist()[2:]) == set(
        bench.rows["colour"]
    )
    name = "features/statistics.json"
    assert changed.checkpoint.read(name) == champion.checkpoint.read(name)


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("impressions.dense=[prize]", "prize"),
        ("impressions.dense=[click]", "both a label and a feature"),
        ("impressions.labels.click.positive=[7]", "positive in no training row"),
        ("gate.metric=auc/like", "auc/like"),
        ("split={kind: leave_one_out}", "leave_one_out|validation_days"),
        ("data.min_user_events=3", "does not apply"),
    ],
)
def test_a_wrong_declaration_is_named(bench, setting, named):
    with pytest.raises(InputError, match=named):
        bench.trained(setting)


def test_plan_finds_the_tables_that_were_trained(champion):
    assert_planned_as_trained(champion)
