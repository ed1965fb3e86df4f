from datetime import UTC, datetime, timedelta

import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.checks import check_events
from rec_pipeline.data.events import ingest
from rec_pipeline.storage.store import Store
from tests.data.logs import HEADER, NINE, SECONDS, write

LATER = datetime(2025, 1, 1, tzinfo=UTC)


@pytest.fixture
def check(tmp_path):
    def check(daily_counts, bad_rows=0, now=LATER, scheduled=None, **checks):
        rows = [f"u,i,{SECONDS + 86_400 * day}\n" * count for day, count in enumerate(daily_counts)]
        log = write(tmp_path / "log.csv", HEADER + "".join(rows) + "u,i,soon\n" * bad_rows)
        data = DataSettings(events=log, checks=checks)
        day = scheduled and NINE.date() + timedelta(days=scheduled)
        findings = check_events(ingest(Store(str(tmp_path / "store")), data), data, now, day)
        return {finding.name: finding for finding in findings}

    return check


def test_a_sound_log_passes_all_four(check):
    found = [(name, finding.passed, finding.blocking) for name, finding in check([50] * 10).items()]
    assert found == [
        ("schema", True, True),
        ("reject_share", True, True),
        ("volume", True, False),
        ("future_times", True, False),
    ]


def test_one_percent_of_rejects_passes_and_more_does_not(check):
    assert check([99], bad_rows=1)["reject_share"].passed
    finding = check([98], bad_rows=1)["reject_share"]
    assert not finding.passed
    assert all(part in finding.message for part in ("log.csv, line 100", "'soon'", "--rejects FILE"))
    assert check([98], bad_rows=1, max_reject_share=0.02)["reject_share"].passed
    assert not check([], bad_rows=1, max_reject_share=1)["reject_share"].passed


@pytest.mark.parametrize(
    ("counts", "passed"),
    [
        ([100] * 10 + [49], False),
        ([100] * 10 + [50], True),
        ([100, 100, 100, 100, 100, 100, 25] * 3, True),
        ([100, 10], True),
        ([5] * 10 + [1], True),
    ],
    ids=["a fall", "at the limit", "quiet every week", "too few days", "too few events"],
)
def test_volume(check, counts, passed):
    assert check(counts)["volume"].passed == passed


CLOSED_WEEKLY = [100, 100, 100, 100, 100, 100, 0] * 3


@pytest.mark.parametrize(
    ("counts", "scheduled", "arrived"),
    [
        ([100] * 10, 9, True),
        ([100] * 10, 10, False),
        ([100] * 10 + [2], 10, False),
        ([100] * 10 + [0, 100], 10, False),
        ([100] * 10, 100, False),
        (CLOSED_WEEKLY, 20, True),
        (CLOSED_WEEKLY, 21, False),
        (CLOSED_WEEKLY[:-2], 20, False),
        ([2, 0, 0, 1, 3] * 8, 41, True),
    ],
    ids=["there", "missing", "strays", "a gap", "long dead", "closed", "open", "the day before", "sparse"],
)
def test_a_scheduled_date_needs_its_events(check, counts, scheduled, arrived):
    finding = check(counts, scheduled=scheduled)["volume"]
    assert (finding.blocking, "have not arrived" in finding.message) == (not arrived, not arrived)
    assert finding.passed == arrived


def test_stray_dates_are_named(check):
    finding = check([100] * 10 + [0] * 100 + [2])["volume"]
    assert (finding.passed, finding.blocking) == (False, False)
    assert "ends on 2024-03-22. The 2 event(s)" in finding.message


def test_the_unfinished_day_is_no_fall(check):
    assert check([100] * 10 + [3], now=NINE + timedelta(days=10, hours=1))["volume"].passed


def test_future_times_warn_unless_set_to_block(check):
    finding = check([1, 1, 2], now=NINE + timedelta(days=1))["future_times"]
    assert (finding.passed, finding.blocking, finding.figures["after_today"]) == (False, False, 2)
    assert check([1], now=NINE - timedelta(minutes=1))["future_times"].passed
    findings = check([1], block_on_future_times=True, block_on_volume=True)
    assert all(finding.blocking for finding in findings.values())
