from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from rec_pipeline import InputError, Recommender
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline.testing.encoder import assert_listed_at_ranks


@pytest.fixture(scope="module", params=[True, False], ids=["filtered", "unfiltered"])
def served(lab, request):
    settings = ("train.epochs=6", "compute.ranks=2", f"recommend.filter_seen={request.param}")
    trained = lab.train(*settings)
    store, project = trained.store, lab.project(trained.store, *settings)
    evaluation = evaluate(
        open_pipeline(project, store, lab.pool),
        embed_items(open_pipeline(project, store, lab.pool), trained.checkpoint),
    )
    model = Recommender.load(
        make_bundle(open_pipeline(project, store, lab.pool), evaluation, trained.checkpoint).uri
    )
    ranks = read_parquet(evaluation, "ranks.parquet").to_pandas()
    return SimpleNamespace(model=model, ranks=ranks, checkpoint=trained.checkpoint, filtered=request.param)


def test_the_bundle_reproduces_the_evaluations_ranks(lab, served):
    log = lab.log()
    histories = log.drop(log.groupby("user_id").tail(1).index)
    lists = served.model.recommend(histories, k=1000, users=served.ranks["user_id"])
    assert_listed_at_ranks(lists, served.ranks)
    assert lists.merge(histories, on=["user_id", "item_id"]).empty == served.filtered


def test_users_without_known_events_get_what_is_popular_of_late(lab, served):
    log = lab.log()
    day = log["timestamp"] // 86_400
    counts = log[day > day.max() - 7].drop_duplicates(["user_id", "item_id"])["item_id"].value_counts()
    events = pd.DataFrame(
        {"user_id": ["odd", "left out"], "item_id": ["unheard of", "sku-0001"], "timestamp": 0}
    )
    lists = served.model.recommend(events, k=5, users=["007", "odd"])
    assert list(lists.columns) == ["user_id", "item_id", "rank", "score"]
    assert lists["user_id"].tolist() == ["007"] * 5 + ["odd"] * 5
    assert lists["rank"].tolist() == [1, 2, 3, 4, 5] * 2
    assert counts[lists["item_id"]].tolist() == lists["score"].tolist() == counts[:5].tolist() * 2
    assert served.model.recommend(pd.DataFrame(), k=5, users=["007"]).equals(lists[:5])
    assert served.model.recommend(events[:0]).dtypes.equals(lists.dtypes)


@pytest.mark.parametrize(
    "spell",
    [
        lambda seconds: seconds.astype(float),
        lambda seconds: seconds.astype(str),
        lambda seconds: pd.to_datetime(seconds, unit="s"),
        lambda seconds: pd.to_datetime(seconds, unit="s", utc=True).dt.tz_convert("Asia/Tokyo"),
        lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    ],
)
def test_time_orders_the_events_however_it_is_spelt(lab, served, spell):
    events = lab.log().drop_duplicates("timestamp").query("user_id == 'shopper-0002'")
    expected = served.model.recommend(events[["user_id", "item_id"]])
    shuffled = events.assign(timestamp=spell(events["timestamp"]))[::-1]
    assert served.model.recommend(shuffled).equals(expected)
    assert not served.model.recommend(shuffled[["user_id", "item_id"]]).equals(expected)


@pytest.mark.parametrize(
    "ids", [[7, 2**60], pd.Categorical(["7", str(2**60)]), np.array([7, 2**60], dtype=object)]
)
def test_ids_come_back_as_text(served, ids):
    lists = served.model.recommend(pd.DataFrame({"user_id": ids, "item_id": "sku-0001"}), k=1)
    assert lists["user_id"].tolist() == ["7", str(2**60)]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"k": 0}, "k must be"),
        ({}, {"users": "a"}, "must be a list"),
        ({"user_id": [None]}, {}, "user_id is missing in 1 of 1"),
        ({"item_id": [1.5e17]}, {}, "cannot be an exact id"),
        ({"timestamp": [pd.NaT]}, {}, "timestamp is missing"),
        ({"timestamp": ["soon"]}, {}, "datetimes or Unix seconds"),
        ({"timestamp": None, "time": [1]}, {}, "needs one column timestamp"),
        ({"item_id": None}, {}, "needs one column item_id"),
    ],
)
def test_a_bad_request_is_named(served, columns, options, message):
    columns = {"user_id": ["a"], "item_id": ["b"], "timestamp": [1]} | columns
    with pytest.raises(ValueError, match=message):
        served.model.recommend(pd.DataFrame({name: one for name, one in columns.items() if one}), **options)


def test_only_a_bundle_loads(served, tmp_path):
    with pytest.raises(InputError, match="holds a checkpoint, not a bundle"):
        Recommender.load(served.checkpoint.uri)
    with pytest.raises(InputError, match="no finished artifact"):
        Recommender.load(tmp_path)


def test_ids_that_can_match_nothing_are_not_passed_over_in_silence(nights):
    uri, events = nights[-1].bundle.uri, pd.DataFrame({"user_id": ["007"], "item_id": ["sku-0001"]})
    for rules in ({"block": [1, 2, 3]}, {"block": ["SKU-0001", "sku-0002"]}, {"allow": ["other"]}):
        with pytest.raises(InputError, match=next(iter(rules))):
            Recommender.load(uri, **rules)
    model = Recommender.load(uri, block=["sku-0002", "withdrawn long ago"])
    with pytest.raises(InputError, match="users has '7', which is known only as '007'"):
        model.recommend(events, users=[7])
    for item in (1, "sku-0001 "):
        with pytest.raises(InputError, match="item_id"):
            model.recommend(events.assign(item_id=item))
    with pytest.warns(UserWarning, match="No id in item_id is known"):
        assert len(model.recommend(events.assign(item_id="new"))) == 10
