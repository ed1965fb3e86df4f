"""What a release stored must open, whole, in every later one."""

import os
import shutil
from datetime import date, timedelta
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
import pytest

from rec_pipeline import GraphEmbeddings, Ranker, Recommender
from rec_pipeline.cli.admin import store_status
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.lifecycle.promotion import roll_back
from rec_pipeline.lifecycle.report import write_report
from rec_pipeline.serving.opening import champion_bundle
from rec_pipeline.storage.current import published
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.storage.verification import verify
from rec_pipeline.tasks.recommend.facts import RecommenderBundleFacts
from rec_pipeline.tasks.registry import load_champion, open_pipeline
from rec_pipeline_resources.instance import open_instance
from tests import records
from tests.command import command_json, invoke_json, sets
from tests.lab import TINY
from tests.nights import DATES, NIGHTLY, REJECTED, night, trained
from tests.stores import write
from tests.stores.released import FORMATS, released_folder, released_store, retrievers_shop


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def released(format, tmp_path):
    """Gives a copy of one of the release's folders."""
    return lambda name: Store(str(shutil.copytree(released_folder(format, name), tmp_path / name)))


@pytest.fixture
def shop(lab, format):
    return retrievers_shop(lab, format)


def alone(store):
    """The project of a command that is given only `--store`."""
    return load_project(overrides=[f"store={store.uri}", "compute.device=cpu", "compute.threads=1"])


def current_lists(store):
    return pd.read_parquet(store_status(alone(store))["recommendations"])


@pytest.mark.parametrize(
    "name", ["retriever", "ranker", "graph", "models/models/retriever", "models/models/ranker"]
)
def test_it_is_whole_and_can_be_reported_anew(released, name):
    store = released(name)
    found = verify(store)
    assert found.artifacts > 10 and not found.problems
    for evaluation in store.all("evaluation"):
        page = write_report(open_pipeline(alone(store), store), evaluation).read("report.html")
        assert f"{next(iter(evaluation.facts['metrics'].values())):.4f}".encode() in page


def assert_serves_its_lists(store):
    service = load_champion(alone(store)).service
    for user, own in list(current_lists(store).groupby("user_id"))[::10]:
        assert [item["item_id"] for item in service.for_user(user, 3).items] == own["item_id"].tolist()


def assert_lists_are_made_from(log, lists, bundle):
    stored, made = (
        one.sort_values(["user_id", "rank"], ignore_index=True)
        for one in (lists, Recommender.load(bundle.uri).recommend(log, 3))
    )
    assert (made["item_id"] == stored["item_id"]).mean() > 0.995
    assert made["score"].to_numpy() == pytest.approx(stored["score"].to_numpy(), abs=1e-3)


def own_lists(store, bundle):
    """Those of the night that made the bundle."""
    first = next(one for one in store.all("recommendations") if one.inputs["bundle"] == bundle.version)
    return pd.concat(read_parquet(first, name).to_pandas() for name in first.names("part-"))


def test_the_retriever_gives_its_lists(released, format, shop):
    store = released("retriever")
    bundle = champion_bundle(store)
    assert RecommenderBundleFacts.of(bundle).sources == (["model"] if format == 1 else list(SOURCE_NAMES))
    assert_lists_are_made_from(shop.log[shop.log["day"] <= DATES[1]], own_lists(store, bundle), bundle)
    assert_serves_its_lists(store)


def test_its_champion_is_a_parent_and_a_rival_gets_fresh_lists_and_comes_back(lab, released, format, shop):
    """The night that was stopped resumes, but for format 1, whose datasets had no periods."""
    store = released("retriever")
    bundle, log = champion_bundle(store), shop.log[shop.log["day"] <= DATES[2]]
    settings = (*shop.settings, *(write.UNFINISHED if format > 1 else ()))
    run = night(lab, store, DATES[2], *settings, "gate.min_on_slices={new_to_user: 1}")
    assert bool(run.checkpoint.facts["resumed_from_step"]) == (format > 1)
    assert run.parent == run.verdict.inputs["incumbent"] == bundle.inputs["checkpoint"]
    theirs = store.open("evaluation", run.verdict.facts["incumbent_evaluation"])
    assert theirs.inputs.get("blend") == bundle.inputs.get("blend")
    assert run.verdict.facts["comparison"]["champion"] == pytest.approx(theirs.facts["metrics"]["ndcg@10"])

    assert not run.verdict.facts["passed"]
    assert {"bundle": bundle.version, "dataset": run.dataset.version}.items() <= published(store).items()
    assert set(current_lists(store)["user_id"]) == set(log["user_id"])
    assert_serves_its_lists(store)
    if format == 1:  # Without counts, the bundle is all that the lists come from.
        assert_lists_are_made_from(log, current_lists(store), bundle)

    assert night(lab, store, DATES[2], *settings).obstacle is None
    assert roll_back(open_pipeline(alone(store), store, lab.pool)).version == bundle.version
    pd.testing.assert_frame_equal(current_lists(store), own_lists(store, bundle))
    assert_serves_its_lists(store)


def test_a_champion_of_format_1_that_saw_the_held_out_days_is_no_parent(lab, tmp_path):
    store = released_store(1, "retriever", tmp_path / "store")
    run = trained(lab, store, DATES[2], "split.validation_days=20", "train.max_steps=1")
    earlier, _champion = store_status(alone(store))["history"]
    assert run.parent == earlier["checkpoint"]


def test_the_ranker_gives_its_scores(released):
    store = released("ranker")
    stored, rows = current_lists(store), records.impressions(3000)
    scores = Ranker.load(store_status(alone(store))["bundle"]).score(rows)
    distances = np.abs(stored["score"].to_numpy()[:, None] - scores["score"].to_numpy())
    assert distances.min(1).max() < 1e-5
    assert (rows["user"].to_numpy()[distances.argmin(1)] == stored["user"]).mean() > 0.99


def test_the_graph_gives_its_neighbours(released):
    store = released("graph")
    stored = current_lists(store).query("node_type == 'user' and node_id == '001'")
    found = GraphEmbeddings.load(store_status(alone(store))["bundle"]).neighbours(["001"], 3, "user")
    assert found["neighbour_id"].tolist() == stored["neighbour_id"].tolist()


@pytest.mark.parametrize("name", ["ranker", "graph"])
def test_a_later_night_starts_from_the_champion_and_both_can_be_undone(lab, released, tmp_path, name):
    store = released(name)
    rows, settings = {
        "ranker": (records.impressions(3000), write.RANKER),
        "graph": (records.edges(), write.GRAPH),
    }[name]
    next_day = rows[-len(rows) // 30 :].assign(timestamp=lambda own: own["timestamp"] + 2 * 86400)
    bench = records.Bench(lab, tmp_path, pd.concat([rows, next_day]), settings)
    first, second = store_status(alone(store))["history"]
    run = bench.night(store=store, day=date.fromisoformat(write.RECORD_DAYS[1]) + timedelta(days=2))
    inputs = run.checkpoint.inputs | run.verdict.inputs
    assert inputs["parent"] == inputs["incumbent"] == second["checkpoint"]
    for entry in (second, first):
        assert roll_back(open_pipeline(alone(store), store, lab.pool)).version == entry["bundle"]


def test_several_models_serve_re_ranked_lists_under_their_rules(released):
    root = released("models")
    assert len(invoke_json("status", "--store", root.uri)["models"]) == 3
    store = Store(f"{root.uri}/models/retriever")
    service, stored = load_champion(alone(store)).service, current_lists(store)
    served = service.for_user("shopper-0002", 3).items
    assert [item["item_id"] for item in served] == list(stored.query("user_id == 'shopper-0002'")["item_id"])
    assert not service.for_user(write.EXCLUDED, 3).personalized
    assert write.BLOCKED not in {item["item_id"] for item in service.for_user("new", 100).items}


def test_dagster_itself_opens_a_home_in_a_checkout(released):
    with dg.DagsterInstance.from_config(released("dagster-home").uri) as instance:
        assert instance.run_launcher.supports_check_run_worker_health


@pytest.mark.slow
def test_a_home_keeps_its_runs_and_takes_more_beside_a_users_packages(
    released, format, shop, monkeypatch, tmp_path
):
    for usual_name in ("assets", "resources"):
        (tmp_path / "theirs" / usual_name).mkdir(parents=True)
        (tmp_path / "theirs" / usual_name / "__init__.py").write_text("raise ImportError('not ours')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "theirs"), prepend=os.pathsep)
    store = released("retriever")
    monkeypatch.setenv("DAGSTER_HOME", released("dagster-home").uri)
    settings = Path(os.environ["DAGSTER_HOME"], "dagster.yaml")
    before = settings.read_text()
    own = sets(*TINY, *NIGHTLY, *shop.settings, *(REJECTED if format == 1 else ()))
    result = command_json("run", "--as-of", DATES[1], "--store", store.uri, *own)
    assert result["checkpoint"]["reused"] == result["promoted"] == (format > 1)
    assert settings.read_text() == before.replace(" resources.liveness", " rec_pipeline_resources.liveness")
    with open_instance(store.uri) as instance:
        earlier = [False, True, True] if format == 1 else [False, True, True, True]
        assert [run.is_success for run in instance.get_runs()] == [True, *earlier]
        assert instance.run_launcher.supports_check_run_worker_health
