"""Types, quantities, values and orders in a dataset, and the order of a basket's lines."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from rec_pipeline.config.split import TimeSplit
from rec_pipeline.data.changes import count_withdrawn
from rec_pipeline.data.reader import EVENT_USERS
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.users import UserSet
from rec_pipeline.lifecycle.scrubbing import Scrubber
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset import encoding
from rec_pipeline.tasks.recommend.dataset.changes import sequence_events
from tests.data.datasets import DAY, START, build, histories, ids, log_of, random_log

EXTRAS = ["event_type", "quantity", "price", "order_id"]


def shop_log():
    log, random = random_log(), np.random.default_rng(0)
    return log.assign(
        event_type=random.choice(["view", "Purchase", None], len(log)),
        quantity=random.integers(1, 4, len(log)),
        price=random.choice([0.5, 2.0, np.nan], len(log)),
        order_id=random.choice(["o1", "o2", None], len(log)),
    )


def rows_of(dataset):
    return Sequences.concatenate(
        [Sequences.from_arrow(one) for _, one in Shards(dataset, "histories").scan()]
    )


def content(dataset):
    return dataset.manifest.files, dataset.facts


def test_histories_have_the_columns_that_any_file_has(tmp_path):
    old = log_of(ann="a0 b1").assign(price=[1.5, None])
    new = log_of(ann="c2 d2 e3 f4").assign(
        event=["View", "buy", None, "add"], invoice_no=["x", "x", "y", None]
    )
    dataset = build(tmp_path, [old, new.assign(quantity=None)])
    columns = rows_of(dataset).columns
    assert {name: str(column.dtype) for name, column in columns.items()} == {
        "types": "int16",
        "values": "float32",
        "orders": "int64",
    }
    assert dataset.facts["event_types"] == ["buy", "view", "add"]
    assert columns["types"].tolist() == [-1, -1, 1, 0, -1, 2]
    np.testing.assert_array_equal(columns["values"], [1.5, *[np.nan] * 5])
    assert pd.factorize(columns["orders"])[0].tolist() == [0, 0, 1, 1, 2, 0] and columns["orders"][0] == 0


def test_types_past_the_limit_count_as_none(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_MAX_LABELS", 2)
    dataset = build(tmp_path, log_of(ann="a0 b1 c2 d3 e4").assign(event=["z", "y" * 101, "it's", "a", "z"]))
    assert dataset.facts["event_types"] == ["z", "it's"]
    assert rows_of(dataset).columns["types"].tolist() == [0, -1, 1, -1, 0]


def test_events_of_different_types_are_no_duplicates(tmp_path):
    log = log_of(ann="a0 a0 a0 b1 c2 d3").assign(event_type=["view", "buy", "view", "buy", "buy", "buy"])
    dataset = build(tmp_path, log, drop_duplicates=True)
    types = np.array(dataset.facts["event_types"])[rows_of(dataset).columns["types"]]
    assert types.tolist() == ["view", "buy", "buy", "buy", "buy"]


def test_the_version_follows_every_column(tmp_path):
    log = log_of(ann="a0 b1 c2 d3").assign(event_type="1", quantity="1", price="1", order_id="1")
    logs = [log, *(log.assign(**{name: list("1112")}) for name in EXTRAS)]
    logs += [log.drop(columns=name) for name in EXTRAS]
    assert len({build(tmp_path, one).version for one in logs}) == len(logs)


def test_columns_that_only_later_events_have_change_nothing(tmp_path):
    log, as_of = shop_log(), date(2024, 1, 20)
    past = log.timestamp < START + 20 * DAY
    plain = build(tmp_path / "plain", log[past].drop(columns=EXTRAS), TimeSplit(), as_of)
    log[EXTRAS] = log[EXTRAS].mask(past)
    whole = build(tmp_path / "whole", log, TimeSplit(), as_of)
    assert (whole.version, content(whole)) == (plain.version, content(plain))


def test_a_second_export_with_other_columns_counts_once(tmp_path):
    log = shop_log().sort_values("timestamp")
    clean = build(tmp_path / "clean", log)
    twice = build(
        tmp_path / "twice",
        [
            log[:2000],
            log.assign(price=log.price.mask(np.arange(len(log)) < 2000, 7)),
            log.drop(columns=EXTRAS),
        ],
    )
    assert (twice.version, content(twice)) == (clean.version, content(clean))


def test_new_columns_withdraw_no_event_of_an_earlier_dataset(tmp_path):
    earlier = build(tmp_path / "earlier", shop_log().drop(columns=EXTRAS))
    later = build(tmp_path / "later", shop_log(), TimeSplit())
    assert count_withdrawn(*sequence_events(earlier, later), 2**30) == 0


def test_erasing_a_user_keeps_the_columns_of_the_others(tmp_path):
    log = shop_log()
    dataset, store = build(tmp_path, log), Store(f"{tmp_path}/store")
    before = rows_of(dataset)
    others = before.take(np.flatnonzero(before.users != ids(dataset, "user").index("u0")))
    for artifact in (*store.all("source"), dataset):
        assert Scrubber(store, UserSet.of(["u0"]), EVENT_USERS).scrub(artifact)
    np.testing.assert_equal(rows_of(store.all("dataset")[0]).columns, others.columns)
    build(tmp_path / "absent", log[log.user_id != "u0"])
    (erased,), (absent,) = store.all("source"), Store(f"{tmp_path}/absent/store").all("source")
    assert erased.facts["hashes"] == absent.facts["hashes"]


@pytest.mark.parametrize("drop_duplicates", [False, True])
def test_the_order_of_a_timed_log_changes_no_byte_under_the_time_split(tmp_path, drop_duplicates):
    log = shop_log()
    logs = {
        "plain": log,
        "sorted": log.sort_values("item_id"),
        "shuffled": log.sample(frac=1, random_state=0),
    }
    first, *others = (
        content(build(tmp_path / name, one, TimeSplit(), drop_duplicates=drop_duplicates))
        for name, one in logs.items()
    )
    assert others == [first, first]


def test_no_item_has_a_usual_place_in_a_basket(tmp_path):
    basket = " ".join(f"{item}{day}" for day in range(30) for item in "abcd")
    dataset = build(tmp_path, log_of(**{f"u{user}": basket for user in range(40)}), TimeSplit())
    baskets = np.array([[item for item, _ in one] for one in histories(dataset, "histories").values()])
    orders = pd.DataFrame(baskets.reshape(-1, 4)).value_counts()
    assert len(orders) == 24 and orders.min() > 25 and orders.max() < 80  # 50 of each are expected.
