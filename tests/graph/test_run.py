"""The whole graph, through the command."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rec_pipeline import Recommender
from rec_pipeline.data.sequences import end_of
from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from tests.command import command, command_json, contents, invoke, invoke_json, sets
from tests.nights import UNTRAINED

SOURCES = {"model", "buy_again", "trending", "co_occurrence", "ease", "content"}


@pytest.fixture(scope="module")
def log(finished):
    frames = [pd.read_csv(path) for path in sorted(Path(finished.events).iterdir())]
    return pd.concat(frames, ignore_index=True)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "project")


def test_the_result(finished, log):
    result = finished.result
    counts = {"events": len(log), "users": log["user_id"].nunique(), "items": log["item_id"].nunique()}
    assert result["dataset"].items() >= (counts | {"rejected": 0}).items()
    assert result["as_of"] == LAST_DAY.isoformat()
    assert (
        result["checkpoint"].items()
        >= {"reused": False, "resumed_from_step": None, "tables": "sharded"}.items()
    )
    assert result["train"]["epochs"] == 8 and result["train"]["seconds_per_epoch"] > 0
    assert result["promoted"] is True
    assert f"{result['metrics']['ndcg@10']:.4f}" in Path(result["report"]).read_text()
    assert not files.list_files(f"{finished.store}/work")


def test_a_blend_of_all_sources_beats_each_of_them_and_every_baseline(finished):
    result = finished.result
    assert set(result["baselines"]) == {"popular", "recent_popular", "buy_again", "ease"}
    assert (
        set(result["sources"]) == set(result["contributions"]) == set(result["blend"]["sources"]) == SOURCES
    )
    rivals = [*result["baselines"].values(), *result["sources"].values()]
    assert result["score"] == pytest.approx(result["metrics"]["ndcg@10"])
    assert result["score"] > 1.1 * max(one["ndcg@10"] for one in rivals)
    assert all(0 <= one["proposed_alone"] < one["proposed"] <= 1 for one in result["contributions"].values())


def test_the_lists_are_the_bundles_for_every_user(finished, log):
    stored = pd.read_parquet(finished.result["recommendations"]).sort_values(
        ["user_id", "rank"], ignore_index=True
    )
    served = Recommender.load(finished.result["bundle"]).recommend(log)
    served = served.sort_values(["user_id", "rank"], ignore_index=True)
    assert len(stored) == 10 * log["user_id"].nunique()
    assert (stored["item_id"] == served["item_id"]).mean() > 0.999  # Rounding can swap two near-equal scores.
    np.testing.assert_allclose(stored["score"], served["score"], atol=1e-4)
    assert not stored.merge(log, on=["user_id", "item_id"]).empty  # The shop has repeats, so they compete.

    one = invoke_json("recommend", "--user", "shopper-0007", "-k", 3, cwd=finished.folder)["recommendations"]
    titles = pd.read_csv(finished.items, index_col="item_id")["title"]
    expected = stored[stored["user_id"] == "shopper-0007"]["item_id"][:3]
    assert [(row["item_id"], row["title"]) for row in one] == [(item, titles[item]) for item in expected]


def test_a_rerun_trains_nothing_whatever_the_placement_or_the_future(finished, copy):
    """The store has moved too, and an event has come that is later than the as-of date."""
    [events] = copy.glob("synthetic-shop*/events")
    (events / "later.csv").write_text("user_id,item_id,timestamp,order_id\nnewcomer,sku-new,1715000000,1\n")
    placement = sets("compute.ranks=1", "compute.tables=local", "train.checkpoint_every=7")
    again = invoke_json("run", "--as-of", LAST_DAY, *placement, cwd=copy)
    assert again["checkpoint"]["reused"] is True
    assert Path(again["bundle"]) == copy / Path(finished.result["bundle"]).relative_to(finished.folder)
    for kind in ("dataset", "checkpoint", "sources", "blend", "evaluation", "recommendations", "promotions"):
        assert len(list((copy / "store" / kind).iterdir())) == 1


@pytest.mark.slow
def test_buckets_on_both_ends_give_the_same_weights(finished, bucket, gcs_proxy, log, tmp_path):
    for path in [*Path(finished.events).iterdir(), Path(finished.items)]:
        files.create(f"{bucket}/{'events/' * (path.name != 'items.csv')}{path.name}", path.read_bytes())
    faults = [gcs_proxy.inject(fault, times=2, after=20 * n) for n, fault in enumerate([429, 503, "drop"], 1)]
    faults.append(gcs_proxy.inject("cut", times=2, method="GET", path="train"))
    places = ["--events", f"{bucket}/events", "--items", f"{bucket}/items.csv", "--store", f"{bucket}/store"]
    result = command_json("run", *places, *sets(*finished.settings), cwd=tmp_path)
    assert all(fault.hits for fault in faults)
    for name in ("version", "weights_sha256"):
        assert result["checkpoint"][name] == finished.result["checkpoint"][name]
    for name in ("metrics", "sources", "blend"):
        assert result[name] == finished.result[name]
    for kind in ("sources", "blend"):
        [ours], [theirs] = (Store(uri).all(kind) for uri in (f"{bucket}/store", str(finished.store)))
        assert (ours.version, ours.inputs) == (theirs.version, theirs.inputs)
    assert len(Recommender.load(result["bundle"]).recommend(log[:1])) == 10
    assert command_json("verify", "--store", f"{bucket}/store", cwd=tmp_path)["ok"]
    assert not list(tmp_path.iterdir())


def test_an_untrained_model_is_turned_away_and_the_champion_makes_fresh_lists(finished, copy, log):
    """The next day's buyers are all new, and buy what those of the day before did."""
    [events], last_day = (
        copy.glob("synthetic-shop*/events"),
        log[log["timestamp"] >= end_of(LAST_DAY) // 10**6 - 86_400],
    )
    today = last_day.assign(user_id="new-" + last_day["user_id"], timestamp=last_day["timestamp"] + 86_400)
    today.assign(order_id="new-" + today["order_id"]).to_csv(events / "next.csv", index=False)
    alone = ("recommend.sources=[model]", "compute.ranks=1", "compute.tables=local")
    arguments = ("run", *sets(*UNTRAINED, *alone))

    result = invoke_json(*arguments, cwd=copy)

    assert result["promoted"] is False and "behind the best baseline, buy_again" in result["reason"]
    assert Path(result["bundle"]).name == Path(finished.result["bundle"]).name
    assert [len(list((copy / "store" / kind).iterdir())) for kind in ("bundle", "recommendations")] == [1, 2]
    lists, user = pd.read_parquet(result["recommendations"]), today["user_id"].iloc[0]
    assert set(lists["user_id"]) == {*log["user_id"], *today["user_id"]}
    one = invoke_json("recommend", "--user", user, cwd=copy)["recommendations"]
    assert [row["item_id"] for row in one] == lists.query("user_id == @user")["item_id"].tolist()

    shutil.rmtree(copy / "store/promotions")
    assert invoke_json(*arguments, cwd=copy)["bundle"] is None


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (sets("train.epoch=3"), "train.epoch"),
        (["--as-of", "yesterday"], "--as-of"),
        (["--as-of", "2999-01-01"], "future"),
        (["--as-of", "2001-01-01"], "first_date"),
        (["--events", "missing.csv"], "missing.csv"),
        (["--items", "missing.csv"], "missing.csv"),
        (["--events", "broken.csv"], "max_reject_share"),
        (sets("data.min_user_events=5000"), "min_user_events"),
        (sets("compute.ranks=1", "train.seed=9", "train.groups=[{prefix: nothing}]"), "train.groups"),
    ],
)
def test_bad_input_is_named_and_leaves_the_store_as_it_was(copy, arguments, named):
    (copy / "broken.csv").write_text("user_id,item_id,timestamp\n" + "a,b,1700000000\na,b,yesterday\n" * 20)
    before = contents(copy / "store")
    done = invoke("run", *arguments, "--json", cwd=copy, status=2)
    assert named in done.stderr and not done.stdout
    assert contents(copy / "store") == before


def test_evaluate_export_and_verify(finished, copy):
    version = finished.result["checkpoint"]["version"]
    other = invoke_json("evaluate", version, *sets("compute.ranks=1", "evaluation.cutoffs=[5]"), cwd=copy)
    assert other["metrics"]["ndcg@10"] == finished.result["metrics"]["ndcg@10"] > other["metrics"]["ndcg@5"]
    assert version in command("evaluate", "0123", cwd=copy, status=2).stderr

    invoke("export", version, "--to", "items.parquet", cwd=copy)
    exported = pd.read_parquet(copy / "items.parquet")
    assert set(exported["item_id"]) == set(pd.read_csv(finished.items)["item_id"])
    assert np.stack(exported["vector"]).shape == (150, 32)

    assert invoke_json("verify", cwd=copy)["problems"] == []
    [victim] = copy.glob("store/bundle/*/*/dense.safetensors")
    victim.write_bytes(victim.read_bytes()[:-1] + b"?")
    assert str(victim) in invoke("verify", cwd=copy, status=1).stdout
    assert "checksum" in invoke("recommend", "--user", "x", cwd=copy, status=1).stderr


def test_serving_imports_neither_dagster_nor_torchrec_and_definitions_import_no_torch(finished):
    def loaded(code):
        script = f"import sys; {code}; print(*{{name.partition('.')[0] for name in sys.modules}})"
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=finished.folder, capture_output=True, check=True
        )
        return set(done.stdout.decode().split())

    events = "pandas.DataFrame({'user_id': ['a'], 'item_id': ['sku-0001'], 'timestamp': [0]})"
    use = f"import pandas, rec_pipeline; rec_pipeline.Recommender.load({finished.result['bundle']!r})"
    serving = loaded(f"{use}.recommend({events})")
    assert "torch" in serving and not serving & {"dagster", "torchrec", "fbgemm_gpu", "lightning_fabric"}
    assert "torch" not in loaded("import rec_pipeline_assets.definitions, rec_pipeline.cli.running")
