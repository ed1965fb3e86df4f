from datetime import date

import numpy as np
import pandas as pd
import pytest

from rec_pipeline import progress
from rec_pipeline.config.split import LeaveOneOutSplit, TimeSplit
from rec_pipeline.data import database, shard_writer
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage.artifact import Recipe
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset import encoding
from rec_pipeline.tasks.recommend.dataset.spool import Spool
from tests.data.datasets import DAY, START, build, histories, ids, log_of, random_log, words

JANUARY_20 = date(2024, 1, 20)
END_OF_JANUARY_20 = START + 20 * DAY


def content(dataset):
    return dataset.version, dataset.manifest.files, dataset.facts


@pytest.mark.parametrize("split", [TimeSplit(), LeaveOneOutSplit()])
def test_events_after_the_as_of_date_change_no_version_and_no_byte(tmp_path, split):
    log = random_log()
    later = log.timestamp >= END_OF_JANUARY_20
    altered = log.assign(item_id=log.item_id.mask(later, "i0"), user_id=log.user_id.mask(later, "someone"))
    logs = {"past": log[~later], "whole": log, "altered": [log[later], altered[:900], altered[900:]]}
    settings = {"min_item_events": 3, "min_user_events": 3, "lookback_days": 15}
    past, whole, altered = (
        content(build(tmp_path / name, files, split, JANUARY_20, **settings)) for name, files in logs.items()
    )
    assert past == whole == altered


def test_the_as_of_day_counts_to_its_last_second(tmp_path):
    log = log_of(ann="a0 b1 c2 d19 e20 f20")
    log.loc[4, "timestamp"] = END_OF_JANUARY_20 - 1
    dataset = build(tmp_path, log, as_of=JANUARY_20)
    assert words(dataset, "histories") == {"ann": "abcde"}
    assert dataset.facts["last_day"] == "2024-01-20"


def test_a_date_with_no_new_events_reuses_the_dataset(tmp_path):
    first = build(tmp_path, random_log(), TimeSplit(), date(2024, 1, 30))
    again = build(tmp_path, random_log(), TimeSplit(), date(2024, 6, 1), memory_limit="1GiB")
    assert again == first


def test_whatever_shapes_the_dataset_changes_its_version(tmp_path):
    log = random_log(events=500, users=30, items=20)
    (tmp_path / "excluded.txt").write_text("u1\n")
    changes = [
        {},
        {"as_of": JANUARY_20},
        {"split": TimeSplit()},
        {"split": TimeSplit(), "recommend": {"horizon_days": 2}},
        {"split": LeaveOneOutSplit(seed=1)},
        {"lookback_days": 10},
        {"min_user_events": 2},
        {"min_item_events": 2},
        {"drop_duplicates": True},
        {"recent_days": 1},
        {"exclude_users": str(tmp_path / "excluded.txt")},
    ]
    assert len({build(tmp_path, log, **change).version for change in changes}) == len(changes)


def test_the_bytes_do_not_depend_on_threads_memory_or_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "GROUP_EVENTS", 2000)
    log = random_log(events=150_000, users=5000, items=3000)  # Enough for DuckDB to share among threads.
    logs = [log[:130_000], log[130_000:]]
    monkeypatch.setattr(database, "_threads", lambda *_: 7)
    roomy = build(tmp_path / "roomy", logs, TimeSplit(), drop_duplicates=True)
    monkeypatch.setattr(database, "_threads", lambda *_: 1)
    monkeypatch.setattr(encoding, "_CHUNK_EVENTS", 4999)
    tight = build(tmp_path / "tight", logs, TimeSplit(), drop_duplicates=True, memory_limit="256MiB")
    assert len(roomy.names("train/")) > 1
    assert content(roomy) == content(tight)


def test_ties_keep_the_order_of_the_source_across_files(tmp_path):
    logs = [log_of(ann="z1 y1 a2"), log_of(ann="x1 b0 w1")]
    dataset = build(tmp_path, logs)
    assert words(dataset, "histories") == {"ann": "bzyxwa"}
    assert ids(dataset, "item") == list("bzyxwa")


def test_a_later_date_only_appends_to_the_vocabulary(tmp_path):
    log = random_log(users=900)
    settings = {"lookback_days": 8, "min_item_events": 3, "min_user_events": 2}
    earlier, later = build(tmp_path, log, as_of=JANUARY_20, **settings), build(tmp_path, log, **settings)
    in_order = log.sort_values("timestamp", kind="stable")
    for side in ("user", "item"):
        old, new = ids(earlier, side), ids(later, side)
        assert new == list(in_order[f"{side}_id"].unique())
        assert len(old) < len(new)
        assert old == new[: len(old)]
    assert later.facts["item_rows"] == log.item_id.nunique() > later.facts["items"]


def test_ids_stay_the_text_that_they_were(tmp_path):
    names = ["007", "7", "7.0", "é", "a'b", "A'B"]
    log = pd.DataFrame([(user, item, START) for user in names for item in names], columns=log_of().columns)
    dataset = build(tmp_path, log)
    assert ids(dataset, "user") == ids(dataset, "item") == names


def test_excluded_users_leave_no_trace(tmp_path):
    log = pd.concat([random_log(), log_of(gone="x0 y0" + " z40" * 50)])
    (tmp_path / "excluded.txt").write_text("u0\ngone\nnever-seen\n")
    (tmp_path / "reordered.txt").write_text("never-seen\ngone\nu0\nu0\n")
    excluded, reordered = (
        build(tmp_path / name, log, TimeSplit(), exclude_users=str(tmp_path / f"{name}.txt"))
        for name in ("excluded", "reordered")
    )
    listed = log.user_id.isin(["u0", "gone"])
    assert excluded.manifest.files == build(tmp_path / "absent", log[~listed], TimeSplit()).manifest.files
    assert excluded.version == reordered.version
    assert excluded.facts["dropped"]["exclude_users"] == listed.sum()


def test_the_core_filter_goes_on_until_nothing_changes(tmp_path):
    # e is rare, which takes cat, then d, then bob, then c.
    log = log_of(ann="a0 b1 a2 b3 c4", bob="c0 d1", cat="d0 e1")
    dataset = build(tmp_path, log, min_user_events=2, min_item_events=2)
    assert words(dataset, "histories") == {"ann": "abab"}
    assert dataset.facts["dropped"]["core_filter"] == 5


def test_each_dropped_event_is_counted_under_its_cause(tmp_path):
    log = log_of(ann="x0 y1 a8 b8 a8 c9 a9 a9 a9", bob="a9")
    dataset = build(tmp_path, log, lookback_days=2, drop_duplicates=True)
    assert words(dataset, "histories") == {"ann": "abca", "bob": "a"}
    dropped = {"exclude_users": 0, "lookback_days": 2, "drop_duplicates": 3, "core_filter": 0}
    assert dataset.facts["dropped"] == dropped


def test_a_log_without_times_is_used_in_file_order_under_any_date(tmp_path):
    log = log_of(ann="d0 c0 b0 a0").drop(columns="timestamp")
    first = build(tmp_path, log, as_of=date(1960, 1, 1), source={"order": "file"})
    assert histories(first, "test") == {"ann": [(item, 0) for item in "dcba"]}
    assert first.facts["last_day"] is None
    assert build(tmp_path, log, source={"order": "file"}) == first


UNTIMED = log_of(ann="a0 b0 c0 d0").drop(columns="timestamp")
WEEK = log_of(ann="a0 b1 c2 d3 e4 f5 g6")


@pytest.mark.parametrize(
    ("log", "settings", "message"),
    [
        (UNTIMED, {"split": TimeSplit(), "source": {"order": "file"}}, "no times.*split.kind=leave_one_out"),
        (UNTIMED, {"lookback_days": 3, "source": {"order": "file"}}, "no times.*data.lookback_days"),
        (WEEK, {"as_of": date(2023, 12, 31)}, "first is on 2024-01-01.*--as-of"),
        (WEEK, {"min_item_events": 2}, r"core filter.*data.min_item_events \(2\)"),
        (WEEK, {"split": TimeSplit(validation_days=4, test_days=3)}, "span 7 day.*split.validation_days"),
        (WEEK, {"split": TimeSplit(validation_days=10**30)}, "span 7 day.*split.validation_days"),
        (WEEK, {"split": TimeSplit(test_days=10**30)}, "span 7 day.*split.test_days"),
        (WEEK, {"split": TimeSplit(), "lookback_days": 2}, "span 2 day.*data.lookback_days"),
        (log_of(ann="a0 b0 c0 d0"), {"split": TimeSplit()}, "span 1 day.*split.kind=leave_one_out"),
        (log_of(ann="a0 b1 c2"), {}, "2 events that training needs.*leave_one_out"),
        (log_of(ann="a0 b1"), {}, "No user has a validation event.*4 events"),
        (WEEK, {"split": TimeSplit(), "recommend": {"target_events": ["buy"]}}, "data.source.type_column"),
        (
            WEEK.assign(event_type="view"),
            {"split": TimeSplit(), "recommend": {"target_events": ["buy"]}},
            "recommend.target_events names 'buy', and the log has view",
        ),
        (log_of(ann="a0 b1 c2"), {"split": TimeSplit()}, "training needs.*split.validation_days"),
        (
            log_of(ann="a0 b0 c3", bob="a5"),
            {"split": TimeSplit(test_days=2, validation_days=2)},
            "a target in the test periods.*split.test_days",
        ),
    ],
)
def test_a_dataset_that_cannot_be_made_names_the_setting(tmp_path, log, settings, message):
    with pytest.raises(InputError, match=message):
        build(tmp_path, log, **settings)
    assert not [path for path in (tmp_path / "store/dataset").rglob("*") if path.is_file()]


def test_excluding_everybody_is_refused(tmp_path):
    (tmp_path / "excluded.txt").write_text("ann\n")
    with pytest.raises(InputError, match=r"data\.exclude_users"):
        build(tmp_path, WEEK, exclude_users=str(tmp_path / "excluded.txt"))


@pytest.mark.parametrize("content", [b"not Parquet", None])
def test_a_damaged_or_missing_part_is_named(tmp_path, content):
    path = tmp_path / "events.parquet"
    if content:
        path.write_bytes(content)
    with (
        pytest.raises(PipelineError, match=r"events\.parquet"),
        encoding.open_encoder([str(path)], None, [], 2**30, tmp_path) as encoder,
    ):
        encoder.extent()


def test_any_further_column_of_the_stored_events_reaches_the_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_CHUNK_EVENTS", 100)
    log = random_log().rename(columns={"timestamp": "time"})
    log = log.assign(weight=np.float32(log.index / 2), line=log.index)
    paths = [str(tmp_path / name) for name in ("old.parquet", "new.parquet")]
    log[:1000].drop(columns="weight").to_parquet(paths[0], index=False)
    log[1000:].to_parquet(paths[1], index=False)
    with encoding.open_encoder(paths, None, [], 2**30, tmp_path) as encoder:
        encoder.index("user")
        spool, items = Spool(tmp_path, encoder.index("item")), encoder.ids("item")
        for rows in encoder.sequences(None):
            spool.append(rows)

    def write(draft):
        writer = shard_writer.ShardWriter(draft, "histories", tmp_path)
        for rows in spool:
            writer.add(rows.to_arrow())
        writer.finish()
        return {}

    dataset = Store(str(tmp_path / "store")).produce(Recipe(kind="dataset", code_version=0), write)
    rows = Sequences.concatenate(
        [Sequences.from_arrow(one) for _, one in Shards(dataset, "histories").scan()]
    )
    lines = rows.columns["line"]
    assert sorted(lines) == list(log.index)
    assert items.take(rows.items).to_pylist() == log.item_id[lines].tolist()
    np.testing.assert_array_equal(
        rows.columns["weight"], np.float32(np.where(lines < 1000, np.nan, lines / 2)), strict=True
    )


def test_too_little_memory_names_the_setting(tmp_path):
    path = tmp_path / "events.parquet"
    random_log(events=20_000, users=20_000).rename(columns={"timestamp": "time"}).to_parquet(path)
    with (
        pytest.raises(InputError, match=r"data\.memory_limit"),
        encoding.open_encoder([str(path)], None, [], 2**20, tmp_path) as encoder,
    ):
        encoder.index("user")


def test_a_store_can_lie_in_a_bucket_or_under_an_odd_name(tmp_path, bucket):
    logs = [random_log(seed) for seed in range(3)]
    odd = tmp_path / "it's [x]" / "time=3"
    assert content(build(bucket, logs)) == content(build(odd, logs))


def test_progress_only_rises_and_ends(tmp_path):
    updates = []
    with progress.listening(updates.append):
        build(tmp_path, random_log())
    done = [update.done / update.total for update in updates if update.stage == "Building the dataset"]
    assert done == sorted(done)
    assert (done[0], done[-1], done.count(1)) == (0, 1, 1)
