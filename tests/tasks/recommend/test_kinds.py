"""Kinds of list and what shapes them: in the nightly files, over HTTP, from `Recommender` and the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from rec_pipeline import InputError, Recommender
from rec_pipeline.cli.main import app
from rec_pipeline.data.users import UserColumns, UserSet
from rec_pipeline.lifecycle.promotion import promote_passed
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.lifecycle.report import PAGE, write_report
from rec_pipeline.lifecycle.scrubbing import Scrubber
from rec_pipeline.serving.api import create_app
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.tasks.recommend.holdout import in_holdout
from rec_pipeline.tasks.registry import load_champion
from tests.tasks.recommend.grocer import END, TEST_CUTS, UNSOLD, by_user, catalogue, item

FILES = {"for_you": "recommendations", "buy_again": "buy_again", "new_to_you": "new_to_you"}

USER = "user-003"
SAMPLE = [f"user-{number:03}" for number in range(1, 13)]
AISLES = catalogue().set_index("item_id")["category"]


def ids(response):
    assert response.status_code == 200, response.text
    return [one["item_id"] for one in response.json()["items"]]


def explained(items):
    return [
        (one["item_id"], one["score"], one["reason"]["source"], one["reason"]["item_id"]) for one in items
    ]


def rows_of(frame):
    frame = frame[["item_id", "score", "source", "because_of"]].astype(object)
    return list(frame.where(frame.notna(), None).itertuples(index=False, name=None))


def client_of(project):
    return TestClient(create_app(load_champion(project), project.serve))


def nightly(run, kind="for_you"):
    return pd.read_parquet(current_lists(run.store, FILES[kind]))


@pytest.fixture(scope="module")
def night(grocer):
    assert grocer.bundle
    run = grocer.varied(
        "recommend.lists=[new_to_you, for_you, buy_again]", "recommend.holdout=0.2", "recommend.reasons=true"
    )
    promote_passed(run.pipeline, run.verdict, run.bundle)
    refresh_lists(run.pipeline, tonight=run.dataset)
    return run


@pytest.fixture(scope="module")
def client(night):
    return client_of(night.project)


@pytest.fixture(scope="module")
def model(night):
    return Recommender.load(night.bundle.uri, holdout=0.2)


@pytest.fixture(scope="module")
def events(night):
    return night.log[(night.log["timestamp"] < END) & night.log["user_id"].isin(SAMPLE)]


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
    run = night.varied("recommend.lists=[for_you]", "recommend.holdout=0", "recommend.reasons=false")
    refresh_lists(run.pipeline, tonight=run.dataset)
    assert [path.name for path in Path(run.store.uri, "current").iterdir()] == ["recommendations.parquet"]
    assert list(nightly(run).columns) == ["user_id", "item_id", "rank", "score"]
    assert by_user(nightly(night).query("not holdout")).items() <= by_user(nightly(run)).items()


def test_an_erased_user_leaves_every_kind(night):
    run, user = night.varied(), "user-001"
    Scrubber(run.store, UserSet.of([user]), UserColumns(frozenset({"user_id"}))).scrub_current_lists()
    for kind in FILES:
        assert set(nightly(night, kind)["user_id"]) - set(nightly(run, kind)["user_id"]) == {user}


@pytest.mark.parametrize("kind", FILES)
def test_the_file_the_server_and_the_recommender_agree_on_items_and_reasons(
    night, client, model, events, kind
):
    lists, frame = nightly(night, kind), model.recommend(events, kind=kind, reasons=True)
    assert list(frame.columns) == list(lists.columns)
    for user in SAMPLE:
        expected = rows_of(lists.query("user_id == @user"))
        assert rows_of(frame.query("user_id == @user")) == expected
        for k in (10, 11):
            answer = client.get(f"/users/{user}/recommendations?list={kind}&k={k}").json()
            assert explained(answer["items"][:10]) == expected


def test_a_reason_names_an_item_that_the_user_has_had(night, had):
    lists = pd.concat([nightly(night, kind) for kind in FILES]).query("not holdout")
    caused = lists.dropna(subset="because_of")
    assert all(
        cause in had[user] for user, cause in zip(caused["user_id"], caused["because_of"], strict=True)
    )
    assert set(caused["source"]) == {"buy_again", "co_occurrence", "ease", "content"}
    assert set(lists["source"]) - set(caused["source"]) == {"model", "trending"}
    assert (caused["source"].eq("buy_again") == caused["because_of"].eq(caused["item_id"])).all()
    alike = caused.query("source == 'content'")
    assert (alike["item_id"].map(AISLES) == alike["because_of"].map(AISLES)).mean() > 0.8


@pytest.mark.parametrize(
    "path",
    [
        f"/users/{USER}/recommendations",
        "/users/stranger/recommendations",
        "/trending",
        "/items/item-003/similar",
        "/items/item-003/together",
    ],
)
def test_a_narrow_filter_fills_the_list_and_an_unknown_column_is_refused(client, path):
    matching = set(catalogue().query("category == 'soap' and price <= 6")["item_id"])
    first = ids(client.get(f"{path}?filter=category:soap&filter=price:..6&k=5"))
    second = ids(client.get(f"{path}?filter=category:soap&filter=price:..6&k=8&exclude={first[0]}&exclude=x"))
    assert len(first) == 5 and len(second) == 8 and first[0] not in second and {*first, *second} <= matching
    refusal = client.get(f"{path}?filter=colour:red")
    assert refusal.status_code == 422 and "no column 'colour'" in refusal.text


def test_the_recommender_and_the_command_filter_as_the_server_does(night, client, model, events):
    served = ids(
        client.get(f"/users/{USER}/recommendations?list=new_to_you&filter=price:3..&exclude=item-011")
    )
    frame = model.recommend(
        events, users=[USER], kind="new_to_you", filters=["price:3.."], exclude=["item-011"]
    )
    options = [
        "--user",
        USER,
        "--list",
        "new_to_you",
        "--filter",
        "price:3..",
        "--exclude",
        "item-011",
        "--json",
    ]
    shown = json.loads(CliRunner().invoke(app, ["recommend", "--store", night.store.uri, *options]).stdout)
    assert frame["item_id"].tolist() == served == [one["item_id"] for one in shown["recommendations"]]
    assert model.trending(filters=["price:3.."])["item_id"].tolist() == ids(
        client.get("/trending?filter=price:3..")
    )
    similar = model.similar([item(3), "nothing"], filters=["price:3.."])
    assert similar["item_id"].tolist() == ids(client.get("/items/item-003/similar?filter=price:3.."))
    together = model.together([item(3), "nothing"], filters=["price:3.."])
    assert together["item_id"].tolist() == ids(client.get("/items/item-003/together?filter=price:3.."))
    assert client.get("/items/nothing/together").status_code == 404
    with pytest.raises(InputError, match="known only as 'item-011'"):
        model.recommend(events, exclude=["ITEM-011"])


def test_recent_items_join_the_stored_history(client, model, events):
    path, recent = f"/users/{USER}/recommendations?list=new_to_you", [item(5), item(13)]
    before = ids(client.get(path))
    body = {"user_id": USER, "recent": [*recent, before[0]], "list": "new_to_you"}
    after = ids(client.post("/recommendations", json=body))
    assert before[0] not in after and ids(client.get(path)) == before
    fresh = pd.DataFrame(
        {"user_id": USER, "item_id": body["recent"], "timestamp": END, "event_type": "purchase"}
    )
    joined = model.recommend(pd.concat([events, fresh]), users=[USER], kind="new_to_you")
    assert set(joined["item_id"][:5]) <= set(after)
    newcomer = client.post("/recommendations", json={"user_id": "newcomer", "recent": recent})
    assert ids(newcomer) == ids(client.post("/recommendations", json={"history": recent}))
    for wrong in ({"recent": recent}, {"history": [], "recent": recent}, body | {"timestamps": [1]}):
        assert client.post("/recommendations", json=wrong).status_code == 422


def test_a_given_list_comes_back_whole_in_the_users_order(client, model, events):
    best = ids(client.get(f"/users/{USER}/recommendations"))[:4]
    given = ["not-sold", UNSOLD, *best[::-1], best[0], "not-made"]
    answer = client.post("/rerank", json={"user_id": USER, "items": given})
    assert ids(answer) == [*best, UNSOLD, "not-sold", "not-made"]
    assert explained(answer.json()["items"]) == rows_of(model.rerank(events, given, [USER], reasons=True))
    trending = ids(client.get("/trending"))
    assert ids(client.post("/rerank", json={"user_id": "stranger", "items": trending[::-1]})) == trending
    assert ids(
        client.post("/rerank", json={"user_id": USER, "items": given, "filter": ["item_id:unsold"]})
    ) == [UNSOLD]
    assert ids(client.post("/rerank", json={"user_id": USER, "items": []})) == []


def test_a_change_of_stock_reaches_the_server_and_the_next_lists(night):
    run, stock = night.varied('recommend.filters=["in_stock:true"]'), catalogue().assign(in_stock=True)
    stock.to_csv(run.project.data.items, index=False)
    refresh_lists(run.pipeline, tonight=run.dataset)
    reloader, sold_out = load_champion(run.project), by_user(nightly(run))[USER][:2]
    stock.assign(in_stock=~stock["item_id"].isin(sold_out)).to_csv(run.project.data.items, index=False)
    reloader.refresh()
    served = [one["item_id"] for one in reloader.service.for_user(USER, 10).items]
    assert len(served) == 10 and not set(sold_out) & set(served)
    refresh_lists(run.pipeline, tonight=run.dataset)
    assert by_user(nightly(run))[USER] == served and published(run.store)["bundle"] == night.bundle.version
    stock.assign(in_stock="yes").to_csv(run.project.data.items, index=False)
    with pytest.raises(InputError, match=r"No item matches recommend\.filters"):
        reloader.refresh()
    Path(run.project.data.items).unlink()
    with pytest.raises(InputError, match=r"items\.csv"):
        reloader.refresh()
    elsewhere = run.project.data.model_copy(update={"items": f"{run.store.uri}/nowhere.csv"})
    for service in (
        reloader.service,
        load_champion(run.project.model_copy(update={"data": elsewhere})).service,
    ):
        assert [one["item_id"] for one in service.for_user(USER, 11).items[:10]] == served


def test_a_new_item_of_the_catalogue_is_listed_without_a_new_model(night):
    run = night.varied('recommend.filters=["category:coffee"]')
    added = pd.DataFrame([{"item_id": "beans", "title": "coffee", "category": "coffee", "price": 3}])
    pd.concat([catalogue(), added]).to_csv(run.project.data.items, index=False)
    refresh_lists(run.pipeline, tonight=run.dataset)
    assert (
        set(nightly(run)["item_id"]) == {"beans"} and published(run.store)["bundle"] == night.bundle.version
    )


def test_diversity_caps_each_category_and_new_items_get_their_places(night, events, had):
    shape = {
        "diversity": {"column": "category", "max_items": 2},
        "new_items": {"share": 0.2, "max_users": 20},
    }
    run = night.varied(
        "recommend.holdout=0", *(f"recommend.{key}={json.dumps(own)}" for key, own in shape.items())
    )
    refresh_lists(run.pipeline, tonight=run.dataset)
    lists, users = nightly(run), pd.Series(had).explode().value_counts()
    assert set(lists.groupby("user_id").size()) == {10} and not lists.duplicated(["user_id", "item_id"]).any()
    for frame, most in ((lists, 2), (nightly(night), 7)):
        assert min(frame.groupby(["user_id", frame["item_id"].map(AISLES)]).size().max(), 7) == most
    uncapped = Recommender.load(night.bundle.uri, new_items=shape["new_items"]).recommend(events)
    new_so_far = (uncapped["item_id"].map(users).fillna(0) <= 20).groupby(uncapped["user_id"]).cumsum()
    assert (new_so_far >= uncapped["rank"] // 5).all() and "new_item" in set(lists["source"])
    assert (lists.groupby("user_id")["score"].diff().dropna() <= 0).all()
    client, frame = (
        client_of(run.project),
        Recommender.load(night.bundle.uri, **shape).recommend(events, reasons=True),
    )
    for user in SAMPLE:
        expected = rows_of(lists.query("user_id == @user"))
        assert explained(client.get(f"/users/{user}/recommendations?k=11").json()["items"][:10]) == expected
        assert rows_of(frame.query("user_id == @user")) == expected
    assert len(ids(client.get(f"/users/{USER}/recommendations?filter=category:tea"))) == 10
    facts, page = run.evaluation.facts, write_report(run.pipeline, run.evaluation).read(PAGE).decode()
    assert facts["metrics"] == night.evaluation.facts["metrics"] and not night.evaluation.facts["shaped"]
    for name in ("diversity", "new_items", "both"):
        change = facts["shaped"][name]["ndcg@10"] / facts["metrics"]["ndcg@10"] - 1
        assert 0 < abs(change) < 0.5 and f"{change:+.1%}" in page


def test_each_kind_is_tested_on_its_own_targets(grocer):
    kinds, ranks = grocer.evaluation.facts["kinds"], grocer.ranks
    assert set(ranks["cut"]) == set(TEST_CUTS)
    for kind, own in (("buy_again", ranks["repeat"]), ("new_to_you", ~ranks["repeat"])):
        assert ranks[~own][f"rank_in_{kind}"].isna().all()
        assert (ranks[f"rank_in_{kind}"] <= ranks["rank"])[own & (ranks["rank"] <= 10)].all()
        gains = (1 / np.log2(ranks[f"rank_in_{kind}"].astype(float) + 1)).fillna(0)
        lists = gains[own].groupby([ranks["user_id"], ranks["cut"]])
        ideal = lists.size().map(lambda size: (1 / np.log2(np.arange(min(size, 10)) + 2)).sum())
        assert kinds[kind]["lists"] == len(ideal)
        assert kinds[kind]["metrics"]["ndcg@10"] == pytest.approx((lists.sum() / ideal).mean())
    for kind, rival in (
        ("buy_again", "buy_again"),
        ("new_to_you", "recent_popular"),
        ("together", "similar"),
    ):
        assert kinds[kind]["metrics"]["ndcg@10"] > 1.2 * kinds[kind]["baselines"][rival]["ndcg@10"]
    assert set(kinds["together"]["baselines"]) == {"similar", "popular", "recent_popular"}
