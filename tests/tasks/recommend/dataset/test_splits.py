"""Both splits, against an implementation in pandas that shares nothing with the product's."""

from collections import Counter
from datetime import date, timedelta

import pandas as pd
import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.split import LeaveOneOutSplit, TimeSplit
from rec_pipeline.data.events import ingest
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset import encoding
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from tests.data.datasets import DAY, LATER, START, build, histories, ids, log_of, random_log, table, words

FILTERS = [
    {},
    {"drop_duplicates": True, "recent_days": 2},
    {"min_user_events": 6, "min_item_events": 9},
    {"lookback_days": 20, "min_user_events": 4, "min_item_events": 4, "drop_duplicates": True},
]


@pytest.fixture(autouse=True)
def _users_lie_across_chunks(monkeypatch):
    monkeypatch.setattr(encoding, "_CHUNK_EVENTS", 257)


def filtered(log, drop_duplicates=False, lookback_days=None, min_user_events=1, min_item_events=1, **_):
    log = log.drop_duplicates() if drop_duplicates else log
    log = log.assign(day=log.timestamp // DAY).sort_values("timestamp", kind="stable")
    if lookback_days:
        log = log[log.day > log.day.max() - lookback_days]
    while True:
        size = len(log)
        log = log[log.groupby("user_id").item_id.transform("size") >= min_user_events]
        log = log[log.groupby("item_id").user_id.transform("size") >= min_item_events]
        if len(log) == size:
            return log


def by_user(log):
    return {
        user: list(zip(rows.item_id, rows.timestamp, strict=True)) for user, rows in log.groupby("user_id")
    }


def with_ties_as_in(dataset, log):
    """The time split orders events at one instant by a hash."""
    events = [(user, *event) for user, own in histories(dataset, "histories").items() for event in own]
    columns = ["user_id", "item_id", "timestamp"]
    assert Counter(events) == Counter(log[columns].itertuples(index=False, name=None))
    return filtered(pd.DataFrame(events, columns=columns))


def trainable(log):
    return log[log.groupby("user_id").item_id.transform("size") >= 2]


def follows_known_item(log, train):
    known = log.item_id.isin(train.item_id)
    return known.groupby(log.user_id).cumsum() - known > 0


def check_common(dataset, log, train, before_test, recent_days):
    assert histories(dataset, "histories") == by_user(log)
    assert histories(dataset, "train") == by_user(train)
    counted = {
        "train_events": train,
        "popularity": before_test,
        "recent_popularity": before_test[before_test.day > before_test.day.max() - recent_days],
        "latest_popularity": log[log.day > log.day.max() - recent_days],
    }
    items = table(dataset, "items.parquet").to_pandas().set_index("item_id")
    assert list(items) == list(counted)
    for name, events in counted.items():
        assert items[name][items[name] > 0].to_dict() == Counter(events.item_id), name
    expected = {
        "events": len(log),
        "users": log.user_id.nunique(),
        "items": log.item_id.nunique(),
        "train_events": len(train),
        "train_users": train.user_id.nunique(),
        "validation_users": len(histories(dataset, "validation")),
        "test_users": len(histories(dataset, "test")),
    }
    assert {name: dataset.facts[name] for name in expected} == expected


@pytest.mark.parametrize("filters", FILTERS)
def test_leave_one_out_agrees_with_pandas(tmp_path, filters):
    source = random_log(seed=1)
    dataset = build(tmp_path, [source[:700], source[700:]], **filters)

    log = filtered(source, **filters)
    from_end = log.groupby("user_id").cumcount(ascending=False)
    held_out = log.groupby("user_id").item_id.transform("size") >= 3
    train = trainable(log[~held_out | (from_end >= 2)])
    check_common(dataset, log, train, log[~held_out | (from_end >= 1)], filters.get("recent_days", 7))
    for part, place in [("test", 0), ("validation", 1)]:
        users = log.user_id[held_out & (from_end == place) & follows_known_item(log, train)]
        assert histories(dataset, part) == by_user(log[log.user_id.isin(users) & (from_end >= place)])
    assert dataset.facts["windows"] is None
    assert dataset.facts["events"] + sum(dataset.facts["dropped"].values()) == len(source)


@pytest.mark.parametrize("filters", FILTERS)
def test_time_split_agrees_with_pandas(tmp_path, filters):
    source = random_log(seed=2)
    dataset = build(tmp_path, source, TimeSplit(validation_days=4, test_days=3), **filters)

    log = with_ties_as_in(dataset, filtered(source, **filters))
    day = log.day - START // DAY
    train = trainable(log[day < 23])
    check_common(dataset, log, train, log[day < 27], filters.get("recent_days", 7))
    everything = by_user(log)
    for part, window in [("validation", day.between(23, 26)), ("test", day >= 27)]:
        allowed = window & follows_known_item(log, train)
        places = log.groupby("user_id").cumcount()[allowed].groupby(log.user_id).agg(set)
        found = histories(dataset, part)
        assert set(found) == set(places.index)
        for user, events in found.items():
            assert len(events) - 1 in places[user]
            assert events == everything[user][: len(events)]
    assert dataset.facts["windows"] == {
        "validation": {"first_day": "2024-01-24", "last_day": "2024-01-27", "days": 4},
        "test": {"first_day": "2024-01-28", "last_day": "2024-01-30", "days": 3},
    }


def test_a_target_follows_a_known_item_but_need_not_be_one(tmp_path):
    log = log_of(trains="a0 b0 x2", stranger="y0 z1 w2", late="y1 a1 b1", newcomer="a2", pair="b1 a2")
    log["timestamp"] += log.index
    dataset = build(tmp_path, log, TimeSplit())
    assert words(dataset, "train") == {"trains": "ab"}
    assert words(dataset, "validation") == {"late": "yab"}
    assert words(dataset, "test") == {"trains": "abx", "pair": "ba"}


def test_targets_are_drawn_evenly_and_follow_the_seed(tmp_path):
    log = log_of(**{f"u{user}": "a0 b0 c1 d2 e2 f2 g2" for user in range(1200)})
    first, second = (words(build(tmp_path, log, TimeSplit(seed=seed)), "test") for seed in (0, 1))
    targets = Counter(word[-1] for word in first.values())
    assert sorted(targets) == list("defg")
    assert all(240 < count < 360 for count in targets.values())  # 300, within four standard deviations.
    assert 240 < sum(first[user] == second[user] for user in first) < 360


def test_held_out_users_are_sampled_without_giving_their_events_to_training(tmp_path):
    whole = build(tmp_path, random_log())
    first, second = (
        build(tmp_path, random_log(), LeaveOneOutSplit(max_validation_users=20, max_test_users=30, seed=seed))
        for seed in (0, 1)
    )
    assert histories(first, "train") == histories(whole, "train")
    for part, count in [("validation", 20), ("test", 30)]:
        sample, everyone = histories(first, part), histories(whole, part)
        assert len(sample) == count
        assert all(everyone[user] == events for user, events in sample.items())
        assert set(sample) != set(histories(second, part))


def window_users(log, validation_days, test_days):
    age = log.day.max() - log.day
    allowed = follows_known_item(log, trainable(log[age >= validation_days + test_days]))
    validation = allowed & (age >= test_days) & (age < validation_days + test_days)
    return log.user_id[validation].nunique(), log.user_id[allowed & (age < test_days)].nunique()


@pytest.mark.parametrize("seed", range(4))
def test_default_windows_are_the_shortest_that_hold_enough_users(tmp_path, seed):
    # Most items are rare here, so which of them are known depends on where training ends.
    source = random_log(seed, users=1500, items=6000, days=200)
    facts = build(tmp_path, source, TimeSplit(min_users=70)).facts
    validation, test = (facts["windows"][part]["days"] for part in ("validation", "test"))
    log = filtered(source)
    assert (facts["validation_users"], facts["test_users"]) == window_users(log, validation, test)
    assert min(facts["validation_users"], facts["test_users"]) >= 70
    assert window_users(log, validation - 1, test)[0] < 70
    assert window_users(log, validation, test - 1)[1] < 70


def test_default_windows_stop_at_a_tenth_of_the_events(tmp_path):
    daily = {f"u{user}": f"a0 b0 c{user}" for user in range(1, 101)}  # 300 events; one more user each day.
    facts = build(tmp_path, log_of(**daily), TimeSplit()).facts
    assert (facts["validation_users"], facts["test_users"]) == (30, 30)


def test_a_default_window_reaches_over_empty_days_to_hold_somebody(tmp_path):
    windows = build(tmp_path, log_of(ann="a0 b1 c5 d9"), TimeSplit()).facts["windows"]
    assert (windows["validation"]["days"], windows["test"]["days"]) == (4, 1)


def test_one_window_can_be_set_and_the_other_left(tmp_path):
    windows = build(tmp_path, random_log(), TimeSplit(test_days=5, min_users=10)).facts["windows"]
    assert (windows["validation"]["days"], windows["test"]["days"]) == (1, 5)


def test_days_before_1970_are_whole_days_too(tmp_path):
    source = random_log().drop_duplicates(["user_id", "timestamp"])  # A basket's order depends on its time.
    times = pd.to_datetime(source.timestamp - START - 40 * DAY, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    early, usual = (build(tmp_path, log, TimeSplit()) for log in (source.assign(timestamp=times), source))
    assert early.facts["last_day"] == str(date(1970, 1, 1) - timedelta(days=11))
    assert words(early, "test") == words(usual, "test")
    assert ids(early, "item") == ids(usual, "item")


@pytest.mark.parametrize("name", ["ml-100k/u.data", "beauty/dated_events.csv"])
def test_the_defaults_suit_real_logs(tmp_path, real_data, monkeypatch, name):
    monkeypatch.undo()
    store, data = Store(str(tmp_path)), DataSettings(events=str(real_data / name))
    facts = build_dataset(store, ingest(store, data), LATER, data, TimeSplit()).facts
    assert facts["train_events"] > 0.8 * facts["events"]
    assert min(facts["validation_users"], facts["test_users"]) >= min(1000, facts["users"] // 10)
