"""Both splits, against an implementation in pandas that shares nothing with the product's."""

from collections import Counter
from datetime import date, timedelta

import numpy as np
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


def held_out(dataset, part):
    return [row for name in dataset.names(f"{part}/") for row in table(dataset, name).to_pylist()]


def periods(dataset, part):
    """By user and the period's first day: the history, and the targets in order of their ids."""
    users, items = ids(dataset, "user"), ids(dataset, "item")
    return {
        (users[row["user"]], (row["cut"] // 10**6 - START) // DAY): (
            [(items[item], time // 10**6) for item, time in zip(row["items"], row["times"], strict=True)],
            sorted(items[item] for item in row["targets"]),
        )
        for row in held_out(dataset, part)
    }


def spelt(dataset, part):
    """The same as `history>targets`, for logs made by `log_of`."""
    return {
        key: "".join(item for item, _ in history) + ">" + "".join(targets)
        for key, (history, targets) in periods(dataset, part).items()
    }


def days_held_out(dataset):
    return tuple(dataset.facts["windows"][part]["days"] for part in ("validation", "test"))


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
        "validation_users": len(held_out(dataset, "validation")),
        "test_users": len(held_out(dataset, "test")),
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
    split = TimeSplit(validation_days=7, test_days=3)
    dataset = build(tmp_path, source, split, recommend={"horizon_days": 3}, **filters)

    log = with_ties_as_in(dataset, filtered(source, **filters))
    day = log.day - START // DAY
    check_common(dataset, log, trainable(log[day < 21]), log[day < 27], filters.get("recent_days", 7))
    for part, cuts in [("validation", (21, 24)), ("test", (27,))]:
        expected = {}
        for cut in cuts:
            past = by_user(log[day < cut])
            for user, items in log[day.between(cut, cut + 2)].groupby("user_id").item_id:
                if user in past:
                    expected[user, cut] = (past[user], sorted(set(items)))
        assert periods(dataset, part) == expected
    assert dataset.facts["windows"] == {
        "validation": {"first_day": "2024-01-22", "last_day": "2024-01-27", "days": 6},
        "test": {"first_day": "2024-01-28", "last_day": "2024-01-30", "days": 3},
    }
    validated = periods(dataset, "validation").values()
    repeats = [target in dict(history) for history, targets in validated for target in targets]
    assert dataset.facts["periods"]["repeat_share"] == pytest.approx(sum(repeats) / len(repeats))


def test_a_user_is_tested_after_any_earlier_event_and_on_any_item(tmp_path):
    log = log_of(trains="a0 b1 x3 a3 x3", stranger="y1 z2 w3", late="y2", newcomer="a3 b3")
    dataset = build(tmp_path, log, TimeSplit(validation_days=1, test_days=1))
    assert words(dataset, "train") == {"trains": "ab"}
    assert spelt(dataset, "validation") == {("stranger", 2): "y>z"}
    assert spelt(dataset, "test") == {("trains", 3): "ab>ax", ("stranger", 3): "yz>w"}


@pytest.mark.parametrize("name", ["buy", "Buy"])
def test_only_target_events_are_targets_and_the_others_stay_in_the_history(tmp_path, name):
    log = log_of(ann="a0 b1 C2 d3 B3", bob="A0 b2 c3")
    log = log.assign(event=log.item_id.str.isupper().map({True: "Buy", False: "View"}))
    split = TimeSplit(validation_days=1, test_days=1)
    dataset = build(
        tmp_path, log.assign(item_id=log.item_id.str.lower()), split, recommend={"target_events": [name]}
    )
    assert spelt(dataset, "validation") == {("ann", 2): "ab>c"}
    assert spelt(dataset, "test") == {("ann", 3): "abc>b"}


def test_sessions_are_cut_evenly_and_by_the_seed(tmp_path):
    visits = {
        f"u{user}": " ".join(f"{item}{min(user // 100, 2)}" for item in "abcde") for user in range(1400)
    }
    log = log_of(**visits)
    log["timestamp"] += log.index
    first, second = (build(tmp_path, log, TimeSplit(seed=seed)) for seed in (0, 1))
    assert first.facts["periods"]["sessions"]
    first, second = spelt(first, "test"), spelt(second, "test")
    cuts = Counter(first.values())
    assert sorted(cuts) == ["a>bcde", "ab>cde", "abc>de", "abcd>e"]
    assert all(240 < count < 360 for count in cuts.values())  # 300, within four standard deviations.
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


def test_the_limit_on_held_out_users_is_shared_by_the_periods(tmp_path):
    whole, sample = (
        periods(build(tmp_path, random_log(), TimeSplit(test_days=10, **limit)), "test")
        for limit in ({}, {"max_test_users": 40})
    )
    assert Counter(cut for _, cut in sample) == {20: 20, 25: 20}
    assert all(whole[key] == row for key, row in sample.items())


def regulars(days, users=10):
    return log_of(**{f"u{user}": " ".join(f"a{day}" for day in range(days)) for user in range(users)})


@pytest.mark.parametrize(("min_users", "test_periods"), [(10, 1), (11, 2), (30, 3)])
def test_too_few_users_are_made_up_for_by_more_periods(tmp_path, min_users, test_periods):
    dataset = build(tmp_path, regulars(days=140), TimeSplit(min_users=min_users))
    cuts = Counter(cut for _, cut in periods(dataset, "test"))
    assert cuts == {140 - 7 * back: 10 for back in range(1, test_periods + 1)}


@pytest.mark.parametrize(("sources", "days"), [(None, 21), (["model", "ease"], 21), (["model"], 7)])
def test_the_network_alone_needs_no_periods_for_a_blend_to_learn_from(tmp_path, sources, days):
    dataset = build(tmp_path, regulars(days=140), TimeSplit(min_users=10), recommend={"sources": sources})
    assert days_held_out(dataset) == (days, 7)


@pytest.mark.parametrize(
    ("split", "new_from", "stopping"),
    [
        ({"min_users": 10}, 0, 1),
        ({"min_users": 10}, 119, 2),
        ({"min_users": 25}, 0, 3),
        ({"validation_days": 28}, 0, None),
    ],
)
def test_the_first_periods_with_enough_new_items_stop_the_network(tmp_path, split, new_from, stopping):
    log = regulars(days=140)
    log["item_id"] = np.where(np.arange(len(log)) % 140 < new_from, "a", log.timestamp.astype(str))
    dataset = build(tmp_path, log, TimeSplit(**split), recommend={"horizon_days": 7})
    assert dataset.facts["periods"]["stopping_periods"] == stopping and days_held_out(dataset)[0] >= 21


def test_lists_of_few_targets_take_more_periods_to_teach_the_blend(tmp_path):
    daily = regulars(days=140)
    weekly = daily[np.arange(len(daily)) % 7 == 6]
    logs = {"daily": daily, "weekly": weekly}
    days = [
        days_held_out(build(tmp_path / name, log, TimeSplit(min_users=10)))[0] for name, log in logs.items()
    ]
    assert days == [21, 28]


def test_the_first_half_of_a_log_is_left_to_train(tmp_path):
    assert sum(days_held_out(build(tmp_path, regulars(days=56), TimeSplit()))) == 28


def test_one_window_can_be_set_and_the_other_left(tmp_path):
    dataset = build(tmp_path, regulars(days=140), TimeSplit(test_days=5, min_users=1))
    validation, test = days_held_out(dataset)
    assert dataset.facts["periods"]["horizon_days"] == test == 5 and validation % 5 == 0


def news(days):
    """Each day has an article of its own."""
    log = regulars(days)
    return log.assign(item_id=log.timestamp.astype(str))


def with_a_crawler(log):
    crawl = log_of(crawler="z59 " * 2000)
    return pd.concat([log, crawl.assign(timestamp=crawl.timestamp + crawl.index)])


@pytest.mark.parametrize(
    ("log", "days"),
    [(regulars(60), 7), (regulars(20), 3), (news(60), 1), (with_a_crawler(regulars(60)), 7)],
    ids=["usual", "short log", "short-lived items", "one user's many events on a new item"],
)
def test_the_default_horizon_is_a_week_or_less(tmp_path, log, days):
    assert build(tmp_path, log, TimeSplit()).facts["periods"]["horizon_days"] == days


def test_days_before_1970_are_whole_days_too(tmp_path):
    source = random_log().drop_duplicates(["user_id", "timestamp"])  # A basket's order depends on its time.
    times = pd.to_datetime(source.timestamp - START - 40 * DAY, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    early, usual = (build(tmp_path, log, TimeSplit()) for log in (source.assign(timestamp=times), source))
    assert early.facts["last_day"] == str(date(1970, 1, 1) - timedelta(days=11))
    shift = START // DAY + 40
    assert {(user, cut + shift): row for (user, cut), row in spelt(early, "test").items()} == spelt(
        usual, "test"
    )
    assert ids(early, "item") == ids(usual, "item")


@pytest.mark.parametrize("name", ["ml-100k/u.data", "beauty/dated_events.csv"])
def test_the_defaults_suit_real_logs(tmp_path, real_data, monkeypatch, name):
    monkeypatch.undo()
    store, data = Store(str(tmp_path)), DataSettings(events=str(real_data / name))
    facts = build_dataset(store, ingest(store, data), LATER, data, TimeSplit()).facts
    assert facts["train_events"] > 0.5 * facts["events"] and not facts["periods"]["sessions"]
    assert min(facts["validation_users"], facts["test_users"]) >= min(1000, facts["users"] // 10)
