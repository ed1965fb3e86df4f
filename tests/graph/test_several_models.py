"""The three-model example, through the command."""

import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from rec_pipeline import Recommender
from rec_pipeline.cli.admin import promote_version
from rec_pipeline.cli.options import Source
from rec_pipeline.config.loading import load_models
from rec_pipeline.serving.api import create_app
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import published
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import load_champion
from rec_pipeline_assets.graph import assemble
from rec_pipeline_resources.project import ProjectResource
from tests.command import invoke, invoke_json, pooled_ranks, sets

EXAMPLE = Path(__file__).parents[2] / "examples" / "shop"
QUICK = (
    *("train.refit_epochs=0", "compute.device=cpu", "compute.threads=1", "tracking.loggers=[]"),
    *("train.batch_size=128", "models.ranker.train.epochs=2", "models.graph.train.epochs=3"),
)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    runpy.run_path(str(EXAMPLE / "write_data.py"))["write_data"](folder / "data", users=800, items=150)
    file = shutil.copy(EXAMPLE / "pipeline.yaml", folder)
    return SimpleNamespace(
        folder=folder,
        file=file,
        models=load_models(file=file, overrides=QUICK),
        results=invoke_json("run", *sets(*QUICK), cwd=folder)["models"],
    )


def test_each_model_has_its_own_champion(shop):
    status = invoke_json("status", cwd=shop.folder)["models"]
    for name, result in shop.results.items():
        assert (
            result["promoted"] and status[name]["champion"]["checkpoint"] == result["checkpoint"]["version"]
        )
    assert len(status) == 3 and "--model" in invoke("rollback", cwd=shop.folder, status=2).stderr


def test_dagster_shows_a_group_for_each_and_the_lineage_between_them(shop):
    graph = assemble(ProjectResource(file=shop.file)).resolve_asset_graph()
    assert {graph.get(key).group_name for key in graph.get_all_asset_keys()} == set(shop.results)
    for name in ("retriever", "ranker"):
        parents = graph.get(dg.AssetKey([name, "item_features"])).parent_keys
        assert dg.AssetKey(["graph", "item_embeddings"]) in parents
    assert (
        dg.AssetKey(["ranker", "bundle"]) in graph.get(dg.AssetKey(["retriever", "evaluation"])).parent_keys
    )


def test_the_combined_lists_count_a_target_that_was_not_retrieved_as_a_miss(shop):
    result = shop.results["retriever"]
    [reranking] = Store(shop.models["retriever"].store).all("reranking")
    ranks = read_parquet(reranking, "ranks.parquet").to_pandas()
    assert ranks["user_id"].nunique() == result["test_users"] and ranks["rank"].isna().any()
    assert ranks["rank"].notna().equals(ranks["retriever_rank"] <= 50)
    gains = (1 / np.log2(ranks["rank"] + 1)).where(ranks["rank"] <= 10, 0)
    by_user = gains.groupby(ranks["user_id"])  # The test is one period, so each user has one list.
    ideal = by_user.size().map(lambda targets: (1 / np.log2(np.arange(min(targets, 10)) + 2)).sum())
    assert result["reranked"]["metrics"]["ndcg@10"] == pytest.approx((by_user.sum() / ideal).mean())


def test_the_gate_judges_the_pair_that_is_served(shop):
    retriever, ranker = (shop.results[name] for name in ("retriever", "ranker"))
    store, reranked = Store(shop.models["retriever"].store), retriever["reranked"]
    assert retriever["score"] == pytest.approx(reranked["metrics"]["ndcg@10"])
    assert retriever["score"] != pytest.approx(reranked["baselines"]["retriever"]["ndcg@10"])
    assert current_champion(store).ranker == ranker["checkpoint"]["version"]
    assert published(store)["ranker"] == Path(ranker["bundle"]).name


def test_a_new_ranker_that_makes_the_lists_worse_is_not_served(shop, tmp_path):
    """It has the same weights and passes its own gate, but puts the least likely purchase first."""
    folder = shutil.copytree(shop.folder, tmp_path / "shop")
    reverse = "models.ranker.impressions.labels.purchase.score_weight=-1"
    results = invoke_json("run", *sets(*QUICK, reverse), cwd=folder)["models"]
    retriever, ranker = (results[name] for name in ("retriever", "ranker"))
    assert ranker["promoted"] and Path(ranker["bundle"]).name != Path(shop.results["ranker"]["bundle"]).name
    assert not retriever["promoted"] and retriever["score"] < shop.results["retriever"]["score"] / 2
    lists = pd.read_parquet(retriever["recommendations"])
    pd.testing.assert_frame_equal(lists, pd.read_parquet(shop.results["retriever"]["recommendations"]))
    assert "champion" in retriever["reason"]
    none_kept = sets(*QUICK, reverse, "retention.keep_days=0", "retention.rollbacks=0")
    invoke_json("gc", "--model", "ranker", *none_kept, cwd=folder)
    served = published(Store(str(folder / "data/store/models/retriever")))["ranker"]
    assert Store(str(folder / "data/store/models/ranker")).find("bundle", served)


def test_the_lists_the_server_and_pandas_are_re_ranked_alike(shop):
    project, (retriever, ranker) = (
        shop.models["retriever"],
        (shop.results[n] for n in ("retriever", "ranker")),
    )
    log, user = pd.concat(map(pd.read_csv, sorted((shop.folder / "data/events").iterdir()))), "shopper-0007"
    stored = pd.read_parquet(retriever["recommendations"]).query("user_id == @user")["item_id"].tolist()
    retrieved = Recommender.load(retriever["bundle"]).recommend(log, 50, [user])["item_id"].tolist()
    assert stored != retrieved[:10] and set(stored) < set(retrieved)
    together = Recommender.load(retriever["bundle"], ranker=ranker["bundle"])
    assert together.recommend(log, 10, [user])["item_id"].tolist() == stored
    answer = TestClient(create_app(load_champion(project), project.serve)).get(
        f"/users/{user}/recommendations"
    )
    assert [item["item_id"] for item in answer.json()["items"]] == stored


def test_promoting_the_ranker_keeps_the_rules_that_the_lists_inherited(shop, tmp_path):
    store, gone = shutil.copytree(shop.folder / "data/store", tmp_path / "store"), tmp_path / "gone.txt"
    gone.write_text("shopper-0007\n")
    for name, rules in (("retriever", [f"data.exclude_users={gone}"]), ("ranker", [])):
        source = Source.of(shop.file, store=str(store), overrides=[*QUICK, *rules], model=name)
        with pooled_ranks():
            promote_version(source, shop.results[name]["checkpoint"]["version"])
    lists = pd.read_parquet(store / "models/retriever/current/recommendations.parquet")
    assert len(lists) and "shopper-0007" not in set(lists["user_id"])
