from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest

from rec_pipeline import Recommender
from rec_pipeline.data.events import Events
from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.lifecycle.promotion import promote_by_hand, roll_back
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.lifecycle.warm_start import passed_checkpoints
from rec_pipeline.storage.champion import PromotionLog, current_champion
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.registry import open_pipeline
from tests.nights import DATES, UNTRAINED, judged, night, released, trained


def test_the_champion_is_scored_on_the_candidates_users_with_its_evaluated_weights(nights):
    run = nights[-1]
    theirs = run.store.open("evaluation", run.verdict.facts["incumbent_evaluation"])
    assert theirs.inputs["checkpoint"] == nights[1].checkpoint.version
    targets = [read_parquet(one, "ranks.parquet", ["user_id", "item_id"]) for one in (run.evaluation, theirs)]
    assert targets[0] == targets[1]
    assert run.verdict.facts["comparison"]["champion"] == pytest.approx(theirs.facts["metrics"]["ndcg@10"])


def test_targets_that_the_champion_trained_on_are_left_out(lab, nights_store):
    run = judged(lab, nights_store, LAST_DAY, "split.test_days=45", "train.max_steps=2")
    ranks = read_parquet(run.evaluation, "ranks.parquet").to_pandas()
    unseen = ranks["user_id"][ranks["target_time"].dt.date > DATES[-1] - timedelta(days=20)].nunique()
    assert 0 < run.verdict.facts["comparison"]["users"] == unseen < ranks["user_id"].nunique()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (("train.warm_start=false", "train.epochs=2", "gate.tolerance=0.05"), "against the champion's"),
        ((*UNTRAINED, "gate.tolerance=1"), "no better than chance"),
        (("split.max_test_users=20",), "too few for a verdict"),
    ],
)
def test_the_champion_stays_and_gets_fresh_lists(lab, nights, nights_store, settings, reason):
    run = night(lab, nights_store, LAST_DAY, *settings)
    assert not run.verdict.facts["passed"] and reason in run.verdict.facts["reason"]
    assert published(nights_store)["dataset"] == run.dataset.version
    assert pd.read_parquet(current_lists(nights_store)).merge(lab.log()).empty, "nobody buys a thing twice"
    assert (
        current_champion(nights_store).bundle
        == published(nights_store)["bundle"]
        == nights[-1].bundle.version
    )


def test_a_rerun_of_any_date_makes_nothing(lab, nights_store):
    before = PromotionLog.read(nights_store)
    for day in DATES:
        night(lab, nights_store, day)
    assert PromotionLog.read(nights_store) == before
    # A report says what has become of its model since.
    assert {one.kind for one in nights_store.published} <= {"report"}


def test_an_older_date_faces_the_champion_of_its_time_and_replaces_none(lab, nights, nights_store, webhook):
    run = night(lab, nights_store, DATES[0] + timedelta(days=3), f"automation.webhook={webhook.url}")
    assert run.verdict.inputs["incumbent"] == nights[0].checkpoint.version
    assert "later events" in run.obstacle and not webhook.received
    assert (
        current_champion(nights_store).bundle
        == published(nights_store)["bundle"]
        == nights[-1].bundle.version
    )


def test_a_champion_with_a_stray_date_gives_way(lab, nights, nights_store, tmp_path, monkeypatch):
    log = lab.log()
    log = log[pd.to_datetime(log["timestamp"], unit="s").dt.date <= DATES[-1]]
    stray = log[-1:].assign(timestamp=log["timestamp"].max() + 365 * 86_400)
    log.to_csv(tmp_path / "clean.csv", index=False)
    pd.concat([log, stray]).to_csv(tmp_path / "stray.csv", index=False)
    with monkeypatch.context() as patch:  # As a release that took every date at its word.
        patch.setattr(Events, "cutoff", lambda _, as_of: as_of)
        settings = (f"data.events={tmp_path}/stray.csv", "split.test_days=375", "train.refit_epochs=0")
        misdated = night(lab, nights_store, LAST_DAY + timedelta(days=365), *settings)
    assert current_champion(nights_store).last_day == DATES[-1] + timedelta(days=365)

    for name in ("clean", "stray"):
        store = lab.copy(nights_store)
        assert "later events" in night(lab, store, DATES[1], f"data.events={tmp_path}/{name}.csv").obstacle
        assert night(lab, store, DATES[-1], f"data.events={tmp_path}/{name}.csv").obstacle is None
        assert current_champion(store).bundle == nights[-1].bundle.version

    following = night(lab, nights_store, LAST_DAY, "train.refit_epochs=0")
    assert following.verdict.inputs["incumbent"] == misdated.checkpoint.version
    assert current_champion(nights_store).last_day == LAST_DAY
    assert next(passed_checkpoints(nights_store)).version == following.checkpoint.version


def test_a_model_is_judged_again_if_another_run_promotes_first(lab, nights_store):
    slow = judged(lab, nights_store, LAST_DAY)
    quick = night(lab, nights_store, LAST_DAY - timedelta(days=1))
    assert released(lab, slow).obstacle is None
    verdict = nights_store.open("champion", current_champion(nights_store).verdict)
    assert verdict.inputs["incumbent"] == quick.checkpoint.version


def test_a_rollback_lasts_and_goes_further_back_each_time(lab, nights, nights_store, webhook):
    assert (
        roll_back(open_pipeline(lab.project(nights_store), nights_store, lab.pool)).version
        == nights[1].bundle.version
    )
    assert published(nights_store)["bundle"] == nights[1].bundle.version
    assert "rolled back" in night(lab, nights_store, DATES[2], f"automation.webhook={webhook.url}").obstacle
    [message] = webhook.received
    assert message["event"] == "promotion_blocked" and "rolled back" in message["text"]
    assert trained(lab, nights_store, LAST_DAY).parent == nights[1].checkpoint.version
    assert (
        roll_back(open_pipeline(lab.project(nights_store), nights_store, lab.pool)).version
        == nights[0].bundle.version
    )
    with pytest.raises(InputError, match="no earlier champion"):
        roll_back(open_pipeline(lab.project(nights_store), nights_store, lab.pool))
    promote_by_hand(
        open_pipeline(lab.project(nights_store), nights_store, lab.pool), nights[2].bundle.version
    )
    actions = [entry.action for entry in PromotionLog.read(nights_store).entries]
    assert actions == ["gate"] * 3 + ["rollback"] * 2 + ["promote"]


def test_no_rollback_to_a_damaged_bundle(lab, nights, nights_store):
    Path(nights_store.open("bundle", nights[1].bundle.version).file("items.parquet")).write_bytes(b"")
    with pytest.raises(PipelineError, match="checksum"):
        roll_back(open_pipeline(lab.project(nights_store), nights_store, lab.pool))
    assert current_champion(nights_store).bundle == nights[2].bundle.version


def test_a_rejected_model_can_be_promoted_by_hand(lab, nights_store, caplog):
    run = night(lab, nights_store, LAST_DAY, "gate.min_users=10000")
    bundle = promote_by_hand(open_pipeline(run.project, nights_store, lab.pool), run.checkpoint.version)
    assert current_champion(nights_store).checkpoint == run.checkpoint.version
    assert bundle.facts["weights"] == "refit" and "The gate turned this model away" in caplog.text


def test_the_lists_follow_allowed_blocked_and_excluded_ids(lab, nights, nights_store, tmp_path):
    bundle, items = nights[-1].bundle, [f"sku-{number:04d}" for number in range(1, 41)]
    (tmp_path / "allow.csv").write_text("title;item_id\n" + "".join(f"x;{item}\n" for item in items))
    (tmp_path / "block.txt").write_text("\n".join(items[:5]))
    (tmp_path / "users.txt").write_text("shopper-0001")
    rules = (f"recommend.allow_items={tmp_path}/allow.csv", f"recommend.block_items={tmp_path}/block.txt")
    project = lab.project(nights_store, *rules, f"data.exclude_users={tmp_path}/users.txt", "compute.ranks=2")
    before = pd.read_parquet(current_lists(nights_store))
    refresh_lists(open_pipeline(project, nights_store, lab.pool))
    lists = pd.read_parquet(current_lists(nights_store)).sort_values(["user_id", "rank"])
    assert set(before["user_id"]) - set(lists["user_id"]) == {"shopper-0001"}

    log = lab.log().query("user_id == 'shopper-0002'")
    log = log[pd.to_datetime(log["timestamp"], unit="s").dt.date <= DATES[-1]]
    everything = Recommender.load(bundle.uri).recommend(log, 100)["item_id"]
    expected = everything[everything.isin(items[5:])][:10].tolist()
    assert lists.query("user_id == 'shopper-0002'")["item_id"].tolist() == expected
    ruled = Recommender.load(bundle.uri, allow=items, block=items[:5]).recommend(
        log, users=["shopper-0002", "new"]
    )
    assert ruled["item_id"][:10].tolist() == expected
    assert set(lists["item_id"]) | set(ruled["item_id"]) <= set(items[5:])

    # A rollback that is given no rules keeps them, and one that cannot read them changes nothing.
    with pytest.raises(InputError, match="missing"):
        roll_back(
            open_pipeline(
                lab.project(nights_store, f"recommend.block_items={tmp_path}/missing"), nights_store, lab.pool
            )
        )
    assert (
        roll_back(open_pipeline(lab.project(nights_store), nights_store, lab.pool)).version
        == nights[1].bundle.version
    )
    lists = pd.read_parquet(current_lists(nights_store))
    assert set(lists["item_id"]) <= set(items[5:]) and "shopper-0001" not in set(lists["user_id"])


def test_after_an_older_model_is_promoted_by_hand_the_next_starts_from_it(lab, nights, nights_store):
    promote_by_hand(
        open_pipeline(lab.project(nights_store), nights_store, lab.pool), nights[0].checkpoint.version
    )
    assert trained(lab, nights_store, LAST_DAY, "train.max_steps=1").parent == nights[0].checkpoint.version


def test_new_items_are_a_slice_that_a_model_can_get_right(lab, nights):
    ranks = read_parquet(nights[0].evaluation, "ranks.parquet").to_pandas()
    assert set(ranks["item_id"][ranks["new_item"]]) <= set(lab.log()["item_id"].unique()[-6:])
    assert nights[0].evaluation.facts["slices"]["new_items"]["model"]["recall@50"] > 0
