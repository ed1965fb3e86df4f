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
from rec_pipeline.lifecycle.promotion import roll_back
from rec_pipeline.lifecycle.report import write_report
from rec_pipeline.storage.artifact import FORMAT
from rec_pipeline.storage.store import Store
from rec_pipeline.storage.verification import verify
from rec_pipeline.tasks.registry import load_champion, open_pipeline
from rec_pipeline_resources.instance import open_instance
from tests import records
from tests.command import command_json, sets
from tests.lab import TINY
from tests.nights import DATES, NIGHTLY, night
from tests.stores import write


@pytest.fixture(params=range(1, FORMAT + 1))
def released(request, tmp_path):
    """Gives a copy of one of the release's folders."""

    def copy(name):
        folder = Path(__file__).with_name(f"format-{request.param}") / name
        return Store(str(shutil.copytree(folder, tmp_path / name)))

    return copy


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


def test_the_retriever_gives_its_lists(lab, released):
    store = released("retriever")
    stored = current_lists(store).sort_values(["user_id", "rank"], ignore_index=True)
    log = lab.log()
    log = log[pd.to_datetime(log["timestamp"], unit="s").dt.date <= DATES[1]]
    model = Recommender.load(store_status(alone(store))["bundle"])
    lists = model.recommend(log, 3).sort_values(["user_id", "rank"], ignore_index=True)
    assert (lists["item_id"] == stored["item_id"]).mean() > 0.995
    assert lists["score"].to_numpy() == pytest.approx(stored["score"].to_numpy(), abs=1e-3)
    served = load_champion(alone(store)).service.for_user(stored["user_id"][0], 3)
    assert [item["item_id"] for item in served.items] == stored["item_id"][:3].tolist()


def test_its_stopped_night_resumes_and_can_be_undone(lab, released):
    store = released("retriever")
    champion = store_status(alone(store))["champion"]
    run = night(lab, store, DATES[2], *write.UNFINISHED)
    assert run.checkpoint.facts["resumed_from_step"]
    assert run.parent == run.verdict.inputs["incumbent"] == champion["checkpoint"]
    assert roll_back(open_pipeline(run.project, store, lab.pool)).version == champion["bundle"]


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
    assert len(command_json("status", "--store", root.uri)["models"]) == 3
    store = Store(f"{root.uri}/models/retriever")
    service, stored = load_champion(alone(store)).service, current_lists(store)
    served = service.for_user("shopper-0002", 3).items
    assert [item["item_id"] for item in served] == list(stored.query("user_id == 'shopper-0002'")["item_id"])
    assert not service.for_user(write.EXCLUDED, 3).personalized
    assert write.BLOCKED not in {item["item_id"] for item in service.for_user("new", 100).items}


def test_dagster_itself_opens_a_home_in_a_checkout(released):
    with dg.DagsterInstance.from_config(released("dagster-home").uri) as instance:
        assert instance.run_launcher.supports_check_run_worker_health


def test_a_home_keeps_its_runs_and_takes_more_beside_a_users_packages(lab, released, monkeypatch, tmp_path):
    for usual_name in ("assets", "resources"):
        (tmp_path / "theirs" / usual_name).mkdir(parents=True)
        (tmp_path / "theirs" / usual_name / "__init__.py").write_text("raise ImportError('not ours')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "theirs"), prepend=os.pathsep)
    store = released("retriever")
    monkeypatch.setenv("DAGSTER_HOME", released("dagster-home").uri)
    settings = Path(os.environ["DAGSTER_HOME"], "dagster.yaml")
    before = settings.read_text()
    places = ("--events", lab.events, "--items", lab.items, "--store", store.uri)
    result = command_json("run", "--as-of", DATES[1], *places, *sets(*TINY, *NIGHTLY, write.SHORT_LISTS))
    assert result["checkpoint"]["reused"] and result["promoted"]
    assert settings.read_text() == before.replace(" resources.liveness", " rec_pipeline_resources.liveness")
    with open_instance(store.uri) as instance:
        assert [run.is_success for run in instance.get_runs()] == [True, False, True, True]
        assert instance.run_launcher.supports_check_run_worker_health
