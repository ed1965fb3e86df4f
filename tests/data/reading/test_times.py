from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from rec_pipeline.errors import InputError
from tests.data.logs import NINE, SECONDS, read


def log(*times):
    return "user_id\titem_id\ttimestamp\n" + "".join(f"u\ti\t{time}\n" for time in times)


@pytest.mark.parametrize(
    "spelling",
    [
        *("1710320400", "1710320400.0", "1710320400,0", "1.7103204e9", "1,710,320,400"),
        *("1710320400000", "1710320400000000", "1710320400000000000", "45364.375"),
        *("2024-03-13 09:00", "2024-03-13T09:00:00Z", "2024-03-13 09:00:00.000000 UTC"),
        *("2024-03-13T09:00:00.0000000Z", "2024-03-13T10:00:00+0100", "2024-03-13 10:00:00+01"),
        *("2024-03-13 09:00:00 +0000 UTC", "2024-03-13T10:00+01:00[Europe/Paris]", "2024-03-13 02:00:00 PDT"),
        *("2024/3/13 9:00", "2024.03.13 09:00:00", "2024年3月13日 9:00", "2024-03-13 09:00:00,000"),
        *("20240313090000", "202403130900", "2024031309", "20240313T090000Z"),
        *("13/03/2024 09:00", "13.3.24 9:00", "13-03-2024 09:00:00", "3/13/2024 9:00:00 AM", "3/13/24 9:00"),
        *("3/13/2024, 9:00:00\u202fAM", "13 Mar 2024 09:00", "13-MAR-24 09.00.00", "March 13th, 2024 at 9am"),
        *("Wed, 13 Mar 2024 09:00:00 GMT", "13/Mar/2024:14:30:00 +0530", "Wed Mar 13 09:00:00 +0000 2024"),
        *("Wed Mar 13 09:00:00 2024", "Wed Mar 13 2024 10:00:00 GMT+0100 (Central European Time)"),
    ],
)
def test_spellings(tmp_path, spelling):
    assert read(tmp_path, log(spelling)).times == [NINE]
    beside_a_bad_row = read(tmp_path, log(spelling, "soon", spelling))
    assert beside_a_bad_row.times == [NINE, NINE]
    assert [line for line, _ in beside_a_bad_row.rejects] == [3]


def test_noon_and_midnight_on_a_twelve_hour_clock(tmp_path):
    times = read(tmp_path, log("3/13/2024 12:05 AM", "3/13/2024 12:05 PM", "3/13/2024")).times
    assert [f"{time:%H:%M}" for time in times] == ["00:05", "12:05", "00:00"]


@pytest.mark.parametrize(
    "bad", ["2024-02-30", "2024-03-13 25:00", "0001-01-01", "9999-12-31", "2024-03-13 09:00 IST", "", "17"]
)
def test_impossible_dates_and_placeholders_are_rejected(tmp_path, bad):
    assert read(tmp_path, log("2024-03-13 09:00", bad)).times == [NINE]


@pytest.mark.parametrize("bad", ["0", "-1", "17103", "1710320400000", "9" * 25, "1e999", "NaN"])
def test_numbers_that_do_not_fit_the_files_unit_are_rejected(tmp_path, bad):
    result = read(tmp_path, log(SECONDS, SECONDS, bad))
    assert (result.times, len(result.rejects)) == ([NINE, NINE], 1)


def test_ambiguous_dates_need_the_setting(tmp_path):
    content = log("01/02/2024", "03/04/2024")
    with pytest.raises(InputError, match=r"'01/02/2024'.*data\.source\.timestamp_format"):
        read(tmp_path, content)
    assert read(tmp_path, content, timestamp_format="day_first").times[0].date() == date(2024, 2, 1)
    assert read(tmp_path, content, timestamp_format="month_first").times[0].date() == date(2024, 1, 2)


def test_one_late_date_settles_the_order_for_the_whole_file(tmp_path):
    times = read(tmp_path, log(*["01/02/2024"] * 30_000, "01/13/2024")).times
    assert {time.date() for time in times} == {date(2024, 1, 2), date(2024, 1, 13)}


def test_a_short_year_that_fits_either_end_needs_the_setting(tmp_path):
    with pytest.raises(InputError, match="may begin or end with the year"):
        read(tmp_path, log("24-03-13", "24-03-14"))


def test_a_typed_time_does_not_wrap_around(tmp_path):
    times = pa.array([2**62, SECONDS * 1000], pa.timestamp("ms"))
    assert read(tmp_path, {"user": [1, 1], "item": [1, 1], "time": times}).times == [NINE]


def test_dates_in_both_orders_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"13/01/2024.*01/14/2024"):
        read(tmp_path, log("13/01/2024", "01/14/2024", "01/02/2024"))


def test_a_pattern_or_a_unit_can_be_set(tmp_path):
    assert read(tmp_path, log("24|073|09", "x"), timestamp_format="%y|%j|%H").times == [NINE]
    assert read(tmp_path, log("45364"), timestamp_format="spreadsheet_days").times == [NINE.replace(hour=0)]
    with pytest.raises(InputError, match="spreadsheet_days or seconds"):
        read(tmp_path, log("45364"))
    with pytest.raises(InputError, match="not a valid pattern"):
        read(tmp_path, log("x"), timestamp_format="%Q")


def test_counters_keep_their_order_and_draw_a_warning(tmp_path):
    result = read(tmp_path, log(0, 1, 2))
    assert [time.timestamp() for time in result.times] == [0, 1, 2]
    assert "small numbers" in result.warnings


def test_the_zone_applies_only_to_times_that_name_none(tmp_path):
    stamps = ["2024-03-13 10:00", "2024-03-13 09:00Z", "2024-07-13 11:00", "2024-10-27 02:30"]
    summer, repeated = NINE.replace(month=7), datetime(2024, 10, 27, 0, 30, tzinfo=UTC)
    assert read(tmp_path, log(*stamps), timezone="Europe/Berlin").times == [NINE, NINE, summer, repeated]
    assert read(tmp_path, log(stamps[0]), timezone="Europe/Berlin").times == [NINE]
    assert read(tmp_path, log(SECONDS), timezone="Europe/Berlin").times == [NINE]


def test_date_and_clock_in_two_columns(tmp_path):
    assert read(tmp_path, "User,Item,Date,Time\nu,i,13/03/2024,09:00\n").times == [NINE]
    columns = {"user": [1], "item": [1], "date": [NINE.date()], "time": [time(9)]}
    assert read(tmp_path, columns).times == [NINE]
    assert read(tmp_path, "user,item,timestamp,time\nu,i,2024-03-13 09:00,03:20\n").times == [NINE]


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (NINE, pa.timestamp("ns", "Asia/Tokyo"), NINE),
        (datetime(2024, 3, 13, 10), pa.timestamp("ms"), NINE),
        (date(2024, 3, 14), pa.date32(), NINE + timedelta(hours=14)),
        (20240314, pa.int32(), NINE + timedelta(hours=14)),
        (SECONDS, pa.uint32(), NINE),
        (SECONDS * 10**9 + 1999, pa.int64(), NINE + timedelta(microseconds=1)),
        (SECONDS + 0.25, pa.float64(), NINE + timedelta(seconds=0.25)),
        (Decimal(SECONDS), pa.decimal128(20, 3), NINE),
        ("2024-03-13T09:00:00Z", pa.large_string(), NINE),
    ],
)
def test_parquet_types(tmp_path, value, kind, expected):
    columns = {"user": [1, 1], "item": [1, 1], "time": pa.array([None, value], kind)}
    result = read(tmp_path, columns, timezone="Europe/Berlin")
    assert (result.times, result.rejects) == ([expected], [(1, "no time in time")])
