"""What a release stored must open, whole, in every later one."""

from pathlib import Path
from shutil import copytree

import pandas as pd
import pytest

from rec_pipeline import Recommender
from rec_pipeline.cli.operating import store_status
from rec_pipeline.serving.following import Follower
from rec_pipeline.steps.promotion import roll_back
from rec_pipeline.steps.report import write_report
from rec_pipeline.storage.artifact import FORMAT
from rec_pipeline.storage.store import Store
from rec_pipeline.storage.verification import verify
from tests.nights import DATES, night


@pytest.fixture(params=range(1, FORMAT + 1))
def store(request, tmp_path):
    return Store(str(copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "store")))


def test_it_is_whole_and_its_champion_gives_its_lists(lab, store):
    found, status = verify(store), store_status(lab.project(store))
    assert found.artifacts > 20 and not found.problems
    stored = pd.read_parquet(status["recommendations"]).sort_values(["user_id", "rank"], ignore_index=True)
    log = lab.log()
    log = log[pd.to_datetime(log["timestamp"], unit="s").dt.date <= DATES[1]]
    lists = (
        Recommender.load(status["bundle"])
        .recommend(log, 3)
        .sort_values(["user_id", "rank"], ignore_index=True)
    )
    assert (lists["item_id"] == stored["item_id"]).mean() > 0.995
    assert lists["score"].to_numpy() == pytest.approx(stored["score"].to_numpy(), abs=1e-3)
    served = Follower(lab.project(store)).service.for_user(stored["user_id"][0], 3)
    assert [item["item_id"] for item in served.items] == stored["item_id"][:3].tolist()


def test_its_evaluations_can_be_reported_anew(lab, store):
    for evaluation in store.all("evaluation"):
        page = write_report(store, lab.project(store, "data.items=null"), evaluation).read("report.html")
        assert f"{evaluation.facts['metrics']['ndcg@10']:.4f}".encode() in page


def test_the_next_night_goes_on_from_it_and_can_be_undone(lab, store):
    champion = store_status(lab.project(store))["champion"]
    run = night(lab, store, DATES[2])
    assert run.parent == run.verdict.manifest.recipe.inputs["incumbent"] == champion["checkpoint"]
    assert roll_back(store, run.project, lab.pool).version == champion["bundle"]
