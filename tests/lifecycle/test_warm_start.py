from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from rec_pipeline.data.sequences import Sequences, end_of
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.errors import StoppedError
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.refit import catch_up
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.stored import row_blocks
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline.training.facts import Lineage
from tests.lab import STRATEGIES, assert_same_weights
from tests.nights import DATES, UNTRAINED, judged, night, trained

ONE_STEP = "train.max_steps=1"
STANDSTILL = (ONE_STEP, "train.optimizer.rate=1e-30", "train.table_optimizer.rate=1e-30")


def by_id(checkpoint, folder="tables"):
    ids = read_parquet(checkpoint, "ids/item.parquet").to_pandas()
    rows = np.vstack([block for _, block in row_blocks(checkpoint.names(f"{folder}/item/"), checkpoint.read)])
    return pd.DataFrame(rows[: len(ids)], ids["item_id"])[ids["trained"].to_numpy()]


def log_with_new_item(lab, tmp_path, days_back):
    """A late event on it also moves every other item to another row."""
    log = lab.log()
    buyers = log["user_id"].unique()[:80]
    times = [10**9] * (days_back > 20) + [end_of(LAST_DAY - timedelta(days=days_back)) // 10**6 - 1] * 80
    news = pd.DataFrame(
        {"user_id": ["loner"] * (days_back > 20) + list(buyers), "item_id": "novelty", "timestamp": times}
    )
    pd.concat([log, news]).to_csv(tmp_path / "log.csv", index=False)
    return f"data.events={tmp_path}/log.csv"


def test_each_night_starts_from_the_last_ones_evaluated_weights(nights):
    assert [run.parent for run in nights] == [None, *(run.checkpoint.version for run in nights[:2])]
    assert nights[1].checkpoint.facts["steps"] < nights[0].checkpoint.facts["steps"] / 3
    assert {Lineage.of(run.checkpoint).full_training_day for run in nights} == {DATES[0]}


@pytest.mark.parametrize(
    "placement",
    [
        (),
        STRATEGIES["torchrec"],
        STRATEGIES["zero3"],
        ("compute.ranks=2", "compute.sharding.pinned.item=column_wise"),
    ],
)
def test_old_ids_keep_their_rows_and_sums_wherever_they_now_lie(
    lab, nights, nights_store, tmp_path, placement
):
    child = trained(
        lab, nights_store, LAST_DAY, log_with_new_item(lab, tmp_path, 22), *STANDSTILL, *placement
    )
    parent = nights[-1].checkpoint
    old, new = by_id(parent), by_id(child.checkpoint)
    assert child.parent == parent.version and list(new.index) == ["novelty", *old.index]
    np.testing.assert_allclose(new[1:], old, atol=1e-20)
    np.testing.assert_allclose(
        child.model.weights["encoder.positions"], nights[-1].model.weights["encoder.positions"]
    )
    old, new = by_id(parent, "squares"), by_id(child.checkpoint, "squares")
    assert (new[1:] >= old).all().all() and old.min().min() > 0


def test_a_new_item_learns(lab, nights_store, tmp_path):
    events = log_with_new_item(lab, tmp_path, 22)
    start, end = (trained(lab, nights_store, LAST_DAY, events, *more).checkpoint for more in (STANDSTILL, ()))
    assert end.facts["increment"]["new_items"] == 1
    moved = np.linalg.norm(by_id(end) - by_id(start), axis=1)
    assert moved[0] > np.median(moved) > 0


def test_it_trains_on_the_users_with_new_events_and_as_many_others_as_set(lab, nights_store):
    run = trained(lab, nights_store, LAST_DAY, ONE_STEP, "train.warm.replay=0.25")
    increment = Shards(nights_store.open("increment", run.checkpoint.inputs["increment"]), "train")
    users = np.concatenate([Sequences.from_arrow(table).users for _, table in increment.scan()])
    chosen = set(read_parquet(run.dataset, "users.parquet")["user_id"].take(users).to_pylist())
    log = lab.log()
    parents_end, own_end = (end_of(day - timedelta(days=20)) // 10**6 for day in (DATES[-1], LAST_DAY))
    times = log[log["timestamp"] < own_end].groupby("user_id")["timestamp"]
    new = set(times.max()[(times.max() >= parents_end) & (times.size() >= 2)].index)
    assert new < chosen and len(chosen) == max(len(new) + round(len(new) / 4), 128)


def test_a_rerun_finds_the_same_parent_though_a_later_one_has_passed(lab, nights, nights_store):
    first = trained(lab, nights_store, LAST_DAY)
    between = judged(lab, nights_store, LAST_DAY - timedelta(days=1))
    assert between.verdict.facts["passed"]
    assert trained(lab, nights_store, LAST_DAY).checkpoint == first.checkpoint
    assert trained(lab, nights_store, LAST_DAY, "train.seed=1").parent == between.checkpoint.version


def test_a_rejected_model_is_no_parent(lab, nights, nights_store):
    assert not judged(lab, nights_store, LAST_DAY - timedelta(days=1), *UNTRAINED).verdict.facts["passed"]
    assert trained(lab, nights_store, LAST_DAY, ONE_STEP).parent == nights[-1].checkpoint.version


def test_a_model_that_trained_on_what_is_now_held_out_is_no_parent(lab, nights, nights_store):
    assert (
        trained(lab, nights_store, LAST_DAY, ONE_STEP, "split.test_days=20").parent
        == nights[1].checkpoint.version
    )


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("train.warm_start=false", "warm start is off"),
        ("model.width=8", "of this shape"),
        ("train.warm.full_retrain_days=21", f"last full training was for {DATES[0]}"),
        ("data.exclude_users={}/forgotten.txt", "exclude_users has changed"),
    ],
)
def test_reasons_to_train_from_scratch(lab, nights_store, tmp_path, setting, reason):
    (tmp_path / "forgotten.txt").write_text("shopper-0001\n")
    run = trained(lab, nights_store, LAST_DAY, ONE_STEP, setting.format(tmp_path))
    assert run.parent is None and reason in run.checkpoint.facts["start"]


def test_a_corrected_event_means_training_from_scratch(lab, nights_store, tmp_path):
    log = lab.log()
    log.loc[500, "item_id"] = "corrected"
    log.to_csv(tmp_path / "log.csv", index=False)
    run = trained(lab, nights_store, LAST_DAY, ONE_STEP, f"data.events={tmp_path}/log.csv")
    assert run.parent is None and "1 event(s)" in run.checkpoint.facts["start"]


def test_under_leave_one_out_a_trained_pair_is_neither_inherited_nor_compared_on(lab, tmp_path):
    def with_events(name, *days):
        times = [end_of(LAST_DAY - timedelta(days=back)) // 10**6 - 1 for back in days]
        items = [f"sku-{back:04}" for back in days]
        rows = pd.DataFrame({"user_id": "pair", "item_id": items, "timestamp": times})
        pd.concat([lab.log(), rows]).to_csv(tmp_path / name, index=False)
        split = ("split.kind=leave_one_out", "recommend.horizon_days=null")
        return f"data.events={tmp_path / name}", *split, "train.warm_start=true"

    store = lab.new_store()
    parent = night(lab, store, DATES[-1], *with_events("two.csv", 20, 10))
    clean = trained(lab, store, LAST_DAY, ONE_STEP, *with_events("two.csv", 20, 10))
    assert clean.parent == parent.checkpoint.version
    third = trained(lab, store, LAST_DAY, ONE_STEP, *with_events("third.csv", 20, 10, 1))
    assert third.parent is None and "1 of the validation targets" in third.checkpoint.facts["start"]
    late = judged(lab, store, LAST_DAY, ONE_STEP, *with_events("late.csv", 20, 10, 30))
    assert late.parent is None and "1 of the test targets" in late.checkpoint.facts["start"]
    assert late.verdict.facts["comparison"]["users"] == late.evaluation.facts["users"] - 1


def test_a_warm_run_resumes_exactly_and_is_the_same_when_sharded(lab, nights, nights_store):
    settings = ("model.dropout=0", "train.warm.epochs=1")
    with pytest.raises(StoppedError):
        trained(lab, nights_store, LAST_DAY, *settings, hook=["stop_after", 2])
    resumed = trained(lab, nights_store, LAST_DAY, *settings).model
    unbroken, sharded = (
        trained(lab, lab.copy(nights[0].store), LAST_DAY, *settings, *more).model
        for more in ((), STRATEGIES["torchrec"])
    )
    assert (resumed.facts["resumed_from_step"], resumed.sha) == (2, unbroken.sha)
    assert_same_weights(sharded, unbroken, 5e-4)


def test_what_is_served_has_learned_from_the_held_out_days(lab, nights_store, tmp_path):
    run = night(lab, nights_store, LAST_DAY, log_with_new_item(lab, tmp_path, 5))
    assert run.refit.facts["sane"] and run.bundle.facts["weights_sha256"] == run.refit.facts["weights_sha256"]
    assert "novelty" not in by_id(run.checkpoint).index
    assert "novelty" in read_parquet(run.bundle, "embeddings.parquet")["item_id"].to_pylist()


@pytest.mark.parametrize("setting", ["train.refit_epochs=0", "train.warm.rate_factor=3000"])
def test_without_a_sane_catch_up_the_evaluated_weights_are_bundled(lab, nights, nights_store, setting):
    run, project = nights[0], lab.project(nights_store, setting)
    bundle = make_bundle(
        open_pipeline(project, nights_store, lab.pool),
        run.evaluation,
        catch_up(open_pipeline(project, nights_store, lab.pool), run.evaluation),
    )
    assert bundle.facts["weights_sha256"] == run.checkpoint.facts["weights_sha256"]


def test_a_late_event_for_a_day_that_the_parent_trained_on_is_new(lab, nights_store, tmp_path):
    log = lab.log()
    recent = log[log["timestamp"] >= end_of(DATES[-1] - timedelta(days=20)) // 10**6]["user_id"]
    late = log[~log["user_id"].isin(recent)].drop_duplicates("user_id")[:3]
    pd.concat([log, late]).to_csv(tmp_path / "log.csv", index=False)
    runs = [
        trained(lab, nights_store, LAST_DAY, ONE_STEP, *more)
        for more in ((), [f"data.events={tmp_path}/log.csv"])
    ]
    without, with_late = (run.checkpoint.facts["increment"]["new_users"] for run in runs)
    assert with_late == without + 3
