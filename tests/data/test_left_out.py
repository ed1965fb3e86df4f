"""Guests, rows without an item and returns."""

from datetime import date

import pyarrow.parquet as pq
import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.checks import check_reject_share
from rec_pipeline.data.events import ingest
from rec_pipeline.data.reading import text
from rec_pipeline.errors import InputError
from rec_pipeline.storage.store import Store
from tests.data.logs import HEADER, NINE, SECONDS, read, write

T = SECONDS
DAY_13, DAY_14 = date(2024, 3, 13), date(2024, 3, 14)


def of_users(users, day=0):
    return "".join(f"{user},i{n % 7},{T + 86_400 * day + n}\n" for n, user in enumerate(users))


@pytest.fixture
def run(tmp_path):
    def run(**logs):
        for name, content in logs.items():
            write(tmp_path / "log" / name, HEADER + content)
        return ingest(Store(str(tmp_path / "store")), DataSettings(events=str(tmp_path / "log")))

    return run


def test_each_row_is_counted_once(tmp_path):
    rows = ["view,,,", "view,ann,,", "buy,,tea,1", "buy,ann,tea,2", "buy,ann,tea,-2", "buy,,tea,-1"]
    content = "event,user_id,item_id,qty,ts\n" + "".join(f"{row},{T - n}\n" for n, row in enumerate(rows))
    result = read(tmp_path, content + "view,ann,,,never\n")
    assert result.pairs == [(None, "tea"), ("ann", "tea")]
    summary = result.summary
    assert (summary.events, summary.rejected, summary.filtered) == (1, 1, 0)
    assert summary.left_out == {"guests": 1, "no_item": 2, "returns": 2}
    assert summary.first == summary.last == result.times[1]
    assert read(tmp_path, content, keep_returns=True).summary.left_out == {"guests": 2, "no_item": 2}


def test_in_bare_rows_a_stray_gap_is_damage_and_common_ones_are_not(tmp_path):
    good = HEADER + of_users(range(1, 300))
    stray = read(tmp_path, f"{good},tea,{T}\nann,,{T}\n")
    assert (stray.rejects, stray.summary.left_out) == (
        [(301, "no id in user_id"), (302, "no id in item_id")],
        {},
    )
    common = read(tmp_path, good + f",tea,{T}\nann,,{T}\n" * 5)
    assert (common.rejects, common.summary.left_out) == ([], {"guests": 5, "no_item": 5})


@pytest.mark.parametrize(
    "word", ["0", "NA", "-1", "guest", "(not set)", "00000000-0000-0000-0000-000000000000"]
)
def test_a_placeholder_with_most_rows_is_a_guest(tmp_path, word):
    content = HEADER + of_users([word, word, 1, word, 2, word, 2, word, word, 3])
    result = read(tmp_path, content)
    assert (result.summary.events, result.summary.left_out) == (4, {"guests": 6})
    assert result.summary.detected["guest_ids"] == [word]
    assert "guest_ids" in result.warnings
    assert read(tmp_path, content, guest_ids=[]).summary.events == 10
    pinned = read(tmp_path, HEADER + of_users([word, *range(1, 300)]), guest_ids=word)
    assert (pinned.summary.left_out, pinned.warnings) == ({"guests": 1}, "")


def test_a_busy_user_0_at_the_top_of_a_sorted_file_is_a_user(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "FIRST_BLOCK", 300)
    assert read(tmp_path, HEADER + of_users([0] * 50 + [1] * 5 + [2] * 30)).summary.events == 85
    assert read(tmp_path, HEADER + of_users([*range(1, 50), *[0] * 30])).summary.events == 49


def test_a_placeholder_for_the_item(tmp_path):
    result = read(tmp_path, HEADER + f"ann,(not set),{T}\n" * 6 + f"ann,0,{T}\n" * 3)
    assert (result.events, result.summary.left_out) == ([("ann", "0", NINE)] * 3, {"no_item": 6})
    assert read(tmp_path, HEADER + f"ann,NA,{T}\n" * 6, missing_ids=[]).items == ["NA"] * 6
    assert len(read(tmp_path, HEADER + f"ann,0,{T}\n" * 9 + f"ann,1,{T}\n").events) == 10


def test_guests_are_stored_and_hashed_up_to_their_day(run):
    before = run(a=of_users(["ann", "bo"]))
    after = run(b=of_users(["", ""], day=1))
    assert before.digest(DAY_13) == after.digest(DAY_13) == before.digest(DAY_14) != after.digest(DAY_14)
    assert (after.daily_counts(), after.cutoff(DAY_14), len(after.parts(DAY_13))) == ({DAY_13: 2}, DAY_13, 1)
    assert pq.read_table(after.parts(DAY_14))["user_id"].to_pylist() == ["ann", "bo", None, None]


def test_guests_that_two_files_deliver_count_once(run):
    rows = of_users(["ann", ""] * 20).splitlines(keepends=True)
    summary = run(a="".join(rows[:30]), b="".join(rows[10:]), c="".join(rows[:30])).summary
    assert (summary.events, summary.left_out, summary.repeated) == (20, {"guests": 20}, 50)


def test_a_log_of_guests_alone_is_refused(run):
    with pytest.raises(InputError, match="6 rows have no user in 'user_id'"):
        run(a=of_users(["NA"] * 6))


@pytest.mark.parametrize(
    ("percents", "passed"),
    [
        ([60] * 10, True),
        ([25, 30, 20, 25, 35], True),
        ([25, 30, 20, 25, 70], False),
        ([0] * 60 + [40], False),
        ([0] * 8 + [40] * 5, False),
        ([0] * 8 + [40] * 15, True),
        ([0, 0, 0, 90, 0], True),
        ([10, 60, 20, 5, 30, 85], True),
        ([10, 60, 20, 5, 30, 100], False),
    ],
    ids=[
        "high",
        "steady",
        "a jump",
        "in a long log",
        "still",
        "the new usual",
        "mended",
        "erratic",
        "all gone",
    ],
)
@pytest.mark.parametrize(("gap", "words"), [(",tea", "no user"), ("ann,", "no item")])
def test_a_share_that_jumps_stops_the_run(tmp_path, percents, passed, gap, words):
    days = (
        f"{gap},{T + 86_400 * day}\n" * percent + of_users(range(1, 101 - percent), day)
        for day, percent in enumerate(percents)
    )
    summary = read(tmp_path, HEADER + "".join(days)).summary
    finding = check_reject_share(summary, DataSettings().checks)
    assert (finding.passed, f"rows have {words}" in finding.message) == (passed, not passed)
    assert check_reject_share(summary, DataSettings(checks={"max_left_out_rise": 1}).checks).passed


def test_an_orders_later_lines_take_its_user_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "FIRST_BLOCK", 60)
    monkeypatch.setattr(text, "BLOCK", 12)
    rows = [f"#1,ann,{T}", *["#1,,"] * 5, f"#2,,{T}", "#2,,", f"#3,bo,{T}", f"NA,cy,{T}", f"NA,,{T}"]
    result = read(tmp_path, "Name,Email,Created at,sku\n" + "".join(f"{row},tea\n" for row in rows))
    assert [user for user, _ in result.pairs] == ["ann"] * 6 + [None, None, "bo", "cy", None]
    assert set(result.times) == {NINE}


def test_returns_as_accountants_write_them(tmp_path):
    rows = "".join(f"{quantity},ann,tea,{T}\n" for quantity in ("1", "(1)", "2-", "0"))
    assert read(tmp_path, f"Net quantity,{HEADER}{rows}").summary.left_out == {"returns": 2}


def test_any_user_who_is_far_ahead_draws_a_warning(tmp_path):
    content = HEADER + of_users([*range(1, 20), *["TILL-4"] * 15])
    assert "'TILL-4' in user_id has far more rows" in read(tmp_path, content).warnings
    assert not read(tmp_path, content, guest_ids=[]).warnings
