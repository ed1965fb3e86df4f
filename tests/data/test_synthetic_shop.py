import hashlib
from pathlib import Path

import pandas as pd
import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.events import ingest
from rec_pipeline.data.synthetic_shop import FIRST_DAY, LAST_DAY, write_shop
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store


def contents(uris):
    return [files.read_bytes(file.uri) for uri in uris for file in files.list_files(uri)]


def read_log(uri):
    return pd.concat(map(pd.read_csv, sorted(Path(uri).iterdir())), ignore_index=True)


def test_the_plain_shop_is_the_one_that_the_released_stores_were_made_from(tmp_path):
    digest = hashlib.sha256(b"".join(contents(write_shop(str(tmp_path), users=300, items=60))))
    assert digest.hexdigest()[:16] == "9d0629c43f464484"


def test_the_plain_shop_has_an_order_to_learn(tmp_path):
    log = read_log(write_shop(str(tmp_path), users=1000)[0])
    steps = log.assign(last=log.groupby("user_id")["item_id"].shift()).dropna()
    train, test = steps[: len(steps) // 2], steps[len(steps) // 2 :]
    usual_next = train.groupby("last")["item_id"].agg(lambda following: following.mode()[0])
    by_popularity = test["item_id"].isin(train["item_id"].value_counts().index[:10]).sum()
    assert (test["last"].map(usual_next) == test["item_id"]).sum() > 2 * by_popularity > 0


def test_the_lively_shop_has_baskets_repeats_and_trends(tmp_path):
    events_uri, items_uri = write_shop(str(tmp_path), users=1000, lively=True)
    events = ingest(Store(str(tmp_path / "store")), DataSettings(events=events_uri))
    assert (events.first_day, events.last_day) == (FIRST_DAY, LAST_DAY)

    log = read_log(events_uri)
    orders = log.groupby("order_id").nunique()
    assert (orders[["user_id", "timestamp"]] == 1).all(axis=None) and (orders["item_id"] > 1).mean() > 0.3

    repeated = log[log.duplicated(["user_id", "item_id"])].merge(pd.read_csv(items_uri))
    assert len(repeated) > 0.1 * len(log) and repeated["title"].str.endswith("Coffee Beans").any()

    last_week = log["timestamp"] > log["timestamp"].max() - 7 * 86_400
    earlier, now = (log[rows]["item_id"].value_counts(normalize=True) for rows in (~last_week, last_week))
    assert now.max() > 5 * earlier[now.idxmax()]


def test_the_shop_follows_from_its_arguments_and_is_written_once(anywhere, tmp_path):
    uris = write_shop(anywhere, users=30)
    written = files.list_files(anywhere)
    assert write_shop(anywhere, users=30) == uris
    assert files.list_files(anywhere) == written
    assert contents(write_shop(str(tmp_path / "other"), users=30)) == contents(uris)
    assert contents(write_shop(anywhere, users=30, seed=1)) != contents(uris)
    assert contents(write_shop(anywhere, users=30, lively=True)) != contents(uris)


def test_a_shop_that_was_left_unfinished_is_completed(tmp_path):
    events_uri, items_uri = uris = write_shop(str(tmp_path), users=30)
    whole = contents(uris)
    Path(items_uri).unlink()
    max(Path(events_uri).iterdir()).unlink()
    assert contents(write_shop(str(tmp_path), users=30)) == whole


@pytest.mark.parametrize("lively", [False, True])
@pytest.mark.parametrize("items", [1, 6, 1001])
def test_any_number_of_items_will_do(tmp_path, items, lively):
    events_uri, items_uri = write_shop(str(tmp_path), users=20, items=items, lively=lively)
    catalogue, bought = pd.read_csv(items_uri), read_log(events_uri)
    assert catalogue.title.is_unique and bought.item_id.isin(catalogue.item_id).all()
    assert (len(catalogue) > items) == lively
    assert not bought[bought.item_id.isin(catalogue.item_id[:items])].duplicated(["user_id", "item_id"]).any()
