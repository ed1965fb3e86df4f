"""Kinds of list and the holdout: in the nightly files, over HTTP and from `Recommender`."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient

from rec_pipeline.data.users import UserColumns, UserSet
from rec_pipeline.lifecycle.promotion import promote_passed
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.lifecycle.scrubbing import Scrubber
from rec_pipeline.serving.api import create_app
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.tasks.recommend.holdout import in_holdout
from rec_pipeline.tasks.registry import load_champion
from tests.tasks.recommend.grocer import END, by_user

FILES = {"for_you": "recommendations", "buy_again": "buy_again", "new_to_you": "new_to_you"}


def nightly(run, kind="for_you"):
    return pd.read_parquet(current_lists(run.store, FILES[kind]))


@pytest.fixture(scope="module")
def night(grocer):
    assert grocer.bundle
    run = grocer.varied("recommend.lists=[new_to_you, for_you, buy_again]", "recommend.holdout=0.2")
    promote_passed(run.pipeline, run.verdict, run.bundle)
    refresh_lists(run.pipeline, tonight=run.dataset)
    return run


@pytest.fixture(scope="module")
def client(night):
    return TestClient(create_app(load_champion(night.project), night.project.serve))


@pytest.fixture(scope="module")
def had(night):
    return night.log[night.log["timestamp"] < END].groupby("user_id")["item_id"].agg(set).to_dict()


def test_the_holdout_is_the_share_asked_for_and_grows_by_adding_users():
    users = pa.array(map(str, range(20_000)))
    few, more = in_holdout(users, 0.05), in_holdout(users, 0.3)
    assert few.mean() == pytest.approx(0.05, abs=0.005) and more.mean() == pytest.approx(0.3, abs=0.01)
    assert more[few].all()


def test_each_kind_has_its_own_file(night, had):
    again, new = (by_user(nightly(night, kind).query("not holdout")) for kind in ("buy_again", "new_to_you"))
    assert again.keys() == new.keys() == set(nightly(night).query("not holdout")["user_id"])
    for user, items in again.items():
        assert set(items) <= had[user] and len(items) == min(10, len(had[user]))
        assert len(new[user]) == 10 and had[user].isdisjoint(new[user])
    lists = night.store.open("recommendations", published(night.store)["version"])
    pd.testing.assert_frame_equal(pd.read_parquet(lists.folder), nightly(night))


def test_the_holdout_gets_the_trending_list_and_is_marked(night, client):
    lists = nightly(night)
    stranger = client.get("/users/stranger/recommendations").json()["items"]
    held = by_user(lists.query("holdout"))
    assert 40 < len(held) < 80 and set(map(tuple, held.values())) == {
        tuple(one["item_id"] for one in stranger)
    }
    for user in sorted(by_user(lists))[:20]:
        for k in (10, 11):  # Looked up, and computed.
            answer = client.get(f"/users/{user}/recommendations?k={k}").json()
            assert answer["holdout"] == (user in held) != answer["personalized"]


def test_other_settings_apply_without_a_new_model_and_the_default_file_has_four_columns(night):
    run = night.varied("recommend.lists=[for_you]", "recommend.holdout=0")
    refresh_lists(run.pipeline, tonight=run.dataset)
    assert [path.name for path in Path(run.store.uri, "current").iterdir()] == ["recommendations.parquet"]
    assert list(nightly(run).columns) == ["user_id", "item_id", "rank", "score"]
    assert by_user(nightly(night).query("not holdout")).items() <= by_user(nightly(run)).items()


def test_an_erased_user_leaves_every_kind(night):
    run, user = night.varied(), "user-001"
    Scrubber(run.store, UserSet.of([user]), UserColumns(frozenset({"user_id"}))).scrub_current_lists()
    for kind in FILES:
        assert set(nightly(night, kind)["user_id"]) - set(nightly(run, kind)["user_id"]) == {user}
