from pathlib import Path

import pandas as pd
import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.split import TimeSplit
from rec_pipeline.data.events import ingest
from rec_pipeline.data.synthetic_shop import FIRST_DAY, LAST_DAY, write_shop
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from tests.data.datasets import histories


def contents(uris):
    return [files.read_bytes(file.uri) for uri in uris for file in files.list_files(uri)]


def test_the_default_shop_has_enough_users_and_an_order_to_learn(tmp_path):
    events_uri, items_uri = write_shop(str(tmp_path))
    store, data = Store(str(tmp_path / "store")), DataSettings(events=events_uri)
    events = ingest(store, data)
    assert (events.first_day, events.last_day) == (FIRST_DAY, LAST_DAY)
    dataset = build_dataset(store, events, LAST_DAY, data, TimeSplit())
    assert (dataset.facts["users"], dataset.facts["items"]) == (3000, 400)
    assert min(dataset.facts["validation_users"], dataset.facts["test_users"]) >= 1000

    train = histories(dataset, "train").values()
    steps = pd.DataFrame([(row[at - 1][0], row[at][0]) for row in train for at in range(1, len(row))])
    popular = set(steps[1].value_counts().index[:10])
    reloader = steps.groupby(0)[1].agg(lambda following: following.mode()[0])
    tests = [(row[-2][0], row[-1][0]) for row in histories(dataset, "test").values()]
    by_popularity = sum(target in popular for _, target in tests)
    assert sum(reloader.get(last) == target for last, target in tests) > 2 * by_popularity > 0

    catalogue = pd.read_csv(items_uri)
    assert catalogue.title.is_unique
    assert set(catalogue.item_id) >= set(steps[1])


def test_the_shop_follows_from_its_arguments_and_is_written_once(anywhere, tmp_path):
    uris = write_shop(anywhere, users=30)
    written = files.list_files(anywhere)
    assert write_shop(anywhere, users=30) == uris
    assert files.list_files(anywhere) == written
    assert contents(write_shop(str(tmp_path / "other"), users=30)) == contents(uris)
    assert contents(write_shop(anywhere, users=30, seed=1)) != contents(uris)


def test_a_shop_that_was_left_unfinished_is_completed(tmp_path):
    events_uri, items_uri = uris = write_shop(str(tmp_path), users=30)
    whole = contents(uris)
    Path(items_uri).unlink()
    max(Path(events_uri).iterdir()).unlink()
    assert contents(write_shop(str(tmp_path), users=30)) == whole


@pytest.mark.parametrize("items", [1, 6, 1001])
def test_any_number_of_items_will_do(tmp_path, items):
    events_uri, items_uri = write_shop(str(tmp_path), users=20, items=items)
    catalogue = pd.read_csv(items_uri)
    bought = pd.concat(map(pd.read_csv, Path(events_uri).iterdir()))
    assert catalogue.title.nunique() == items
    assert bought.item_id.isin(catalogue.item_id).all()
    assert not bought.duplicated(["user_id", "item_id"]).any()
