"""A blend's lists: in the nightly file, over HTTP and from `Recommender`."""

from datetime import timedelta
from types import SimpleNamespace

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from rec_pipeline import Recommender
from rec_pipeline.lifecycle.promotion import promote_passed
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.serving.api import create_app
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.tasks.recommend.blend import TREES
from rec_pipeline.tasks.recommend.service import open_champion
from rec_pipeline.tasks.registry import load_champion
from tests.data.datasets import DAY
from tests.tasks.recommend.grocer import AS_OF, END, Run, by_user, item

BLOCKED = [item(number) for number in (*range(0, 96, 4), 122)]
NEWCOMER = "user-050"
SAMPLE = [f"user-{number:03}" for number in range(1, 41)]


def nightly(run):
    return pd.read_parquet(current_lists(run.store))


@pytest.fixture(scope="module", params=["grocer", "new_only"])
def two_nights(request, lab, tmp_path_factory):
    """A blend is promoted. On the next night, `trending` alone is turned away."""
    source = request.getfixturevalue(request.param)
    (blocked := tmp_path_factory.mktemp("rules") / "blocked.txt").write_text("\n".join(BLOCKED))
    assert source.bundle
    first = source.varied(f"recommend.block_items={blocked}")
    assert first.blend.names(TREES) and first.verdict.facts["passed"]
    promote_passed(first.pipeline, first.verdict, first.bundle)
    refresh_lists(first.pipeline, tonight=first.dataset)
    second = first.varied("recommend.sources=[trending]", day=AS_OF + timedelta(days=1))
    assert not second.verdict.facts["passed"]
    refresh_lists(second.pipeline, tonight=second.dataset)
    return SimpleNamespace(first=first, second=second, new_only=request.param == "new_only")


def test_the_gate_turns_away_a_policy_far_below_the_best_baseline(grocer):
    run = grocer.varied("recommend.sources=[trending]")
    obstacles = [one["name"] for one in run.verdict.facts["checks"] if one["blocking"] and not one["passed"]]
    assert obstacles == ["best_baseline"] and not run.verdict.facts["passed"]
    assert run.varied("gate.baseline_tolerance=1").verdict.facts["passed"]


def test_a_champion_that_lists_no_repeats_is_judged_without_them(new_only):
    assert new_only.bundle
    first = new_only.varied()
    promote_passed(first.pipeline, first.verdict, first.bundle)
    second = first.varied("recommend.filter_seen=false", "recommend.sources=[buy_again]", "train.epochs=1")
    champion = second.store.open("evaluation", second.verdict.facts["incumbent_evaluation"])
    repeats = champion.facts["slices"]["repeats"]
    assert repeats["users"] > 100 and repeats["model"]["recall@50"] == 0


@pytest.mark.parametrize("which", ["first", "second"])
def test_the_server_gives_the_nightly_list(two_nights, which):
    run = getattr(two_nights, which)
    lists, client = nightly(run), TestClient(create_app(load_champion(run.project), run.project.serve))
    assert not lists["item_id"].isin(BLOCKED).any() and set(lists.groupby("user_id").size()) == {10}
    for user in SAMPLE:
        answer, own = client.get(f"/users/{user}/recommendations").json(), lists[lists["user_id"] == user]
        assert answer["personalized"] != own.empty
        if not own.empty:
            longer = client.get(f"/users/{user}/recommendations?k=11").json()  # This one is computed.
            expected = list(zip(own["item_id"], own["score"], strict=True))
            for items in (answer["items"], longer["items"][:10]):
                assert [(one["item_id"], one["score"]) for one in items] == expected


def test_the_server_follows_its_own_rules_where_they_differ_from_the_nightly_ones(two_nights, tmp_path):
    run = two_nights.first
    user, item = nightly(run).iloc[0][["user_id", "item_id"]]
    (blocked := tmp_path / "blocked.txt").write_text(item)
    recommend = run.project.recommend.model_copy(update={"block_items": str(blocked)})
    service = load_champion(run.project.model_copy(update={"recommend": recommend})).service
    listed = [one["item_id"] for one in service.for_user(user, 10).items]
    assert len(listed) == 10 and item not in listed


def test_the_recommender_gives_the_nightly_list_whatever_the_order_of_the_rows(two_nights):
    run, night = two_nights.first, two_nights.second
    fresh = Recommender(open_champion(night.store, run.bundle, night.project)[0])
    for model, own, end in (
        (Recommender.load(run.bundle.uri, block=BLOCKED), run, END),
        (fresh, night, END + DAY),
    ):
        events = run.log[(run.log["timestamp"] < end) & run.log["user_id"].isin(SAMPLE)]
        found = model.recommend(events.sample(frac=1, random_state=0))
        expected = nightly(own).query("user_id in @SAMPLE")
        pd.testing.assert_frame_equal(
            *(one.sort_values(["user_id", "rank"], ignore_index=True) for one in (found, expected)),
            check_dtype=False,
        )


def test_a_rejected_night_gives_the_champions_lists_on_that_days_events(two_nights):
    first, second, log = two_nights.first, two_nights.second, two_nights.first.log
    stale, fresh = nightly(first), nightly(second)
    assert published(second.store)["bundle"] == first.bundle.version
    assert set(fresh["user_id"]) == set(log["user_id"]) > set(stale["user_id"])
    assert NEWCOMER in by_user(fresh) and NEWCOMER not in by_user(stale)
    today = log[log["timestamp"] >= END][["user_id", "item_id"]]
    assert len(stale.merge(today)) and fresh.merge(today).empty == two_nights.new_only


@pytest.mark.parametrize("split", ["time", "leave_one_out"])
def test_one_users_many_events_do_not_make_the_newcomers_list(lab, grocer, split):
    rare = [f"rare-{number}" for number in range(10)]
    crawl = pd.DataFrame(
        {"user_id": "crawler", "item_id": rare * 2000, "timestamp": range(END - 20_000, END)}
    )
    log = pd.concat([grocer.log, crawl])
    if split == "time":
        model = grocer.applied_to(Run(lab, log))
    else:
        run = Run(lab, log, "split.kind=leave_one_out", "recommend.horizon_days=null", "train.epochs=1")
        model = Recommender.load(run.bundle.uri)
    listed = model.recommend(pd.DataFrame(), users=["someone new"])["item_id"]
    assert len(listed) == 10 and set(rare) <= set(model.items["item_id"]) and not listed.isin(rare).any()
