"""Dates and times as they are spelled in text. Times are microseconds since 1970; `NO_TIME` is unreadable."""

from functools import cache

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.table import flags

NO_TIME = np.iinfo(np.int64).min
SECOND = 1_000_000
EARLIEST, LATEST = np.array(["1900-01-02", "9999-01-01"], "datetime64[us]").astype(np.int64).tolist()
"""Beyond these lie the placeholders that databases write for no time."""

# IST, CST and BST each stand for several zones, so they are left out.
_ZONE_HOURS = {"": 0, "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONE_HOURS |= {"kst": 9, "edt": -4, "est": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}

_FRACTION = r"(?:[.,](?P<fraction>\d{1,6})\d*)?"
_HALF = r"(?: ?(?P<half>[ap])\.?m\.?)?"
_CLOCK = rf"(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d){_FRACTION})?)?{_HALF}"
_ZONE = (
    r" ?(?P<zone>[a-z]{1,4})? ?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?(?: [a-z]+| ?[(\[].*[)\]])?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* +)?"
_GAP, _DAY, _NAME = "[-/., 年月]", r"\d\d?(?:st|nd|rd|th)?", "[a-z]{3,9}"
_DATE = (
    rf"\d{{4}}{_GAP}+(?:\d\d?|{_NAME}){_GAP}+\d\d?[.日]?"
    rf"|(?:{_DAY}{_GAP}*{_NAME}{_GAP}*|(?:\d\d?|{_NAME}){_GAP}+{_DAY}{_GAP}+)(?:\d{{4}}|\d\d)"
)
_LAYOUTS = (
    rf"{_WEEKDAY}(?P<date>{_DATE})(?:(?:t|,? at |[ ,_:]+){_CLOCK}{_ZONE})?",
    rf"{_WEEKDAY}(?P<date>{_NAME}\.? +{_DAY}) {_CLOCK}{_ZONE}(?P<year> \d{{4}})",
    r"(?P<date>(?:19|20)\d{6})"
    rf"(?:[t _]?(?P<hour>\d\d)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d){_FRACTION})?)?{_ZONE})?",
)
"""Where the date stands beside the clock. DuckDB reads the date, once its parts are set apart by spaces."""
_YEAR_FIRST = ["%Y %m %d", "%Y%m%d", "%Y %b %d"]
_BY_ORDER = {"iso": [], "day_first": ["%d %m"], "month_first": ["%m %d"]}


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1})


def parse_dates(texts: pa.StringArray, order: str, zone: str) -> np.ndarray:
    """`order` says how to read 01/02/2024: `day_first`, `month_first`, or `iso` for not at all."""
    if (times := _parse_strict_iso(texts, zone)) is not None:
        return times
    encoded = texts.fill_null("").dictionary_encode()
    distinct = pc.replace_substring(pc.utf8_lower(encoded.dictionary), "\u202f", " ")
    times = np.full(len(distinct), NO_TIME)
    left = np.arange(len(distinct))
    for pattern in _LAYOUTS:
        if not len(left):
            break
        parts = pc.extract_regex(distinct.take(left), f"^{pattern}$")
        found = flags(parts.is_valid())
        if found.any():
            times[left[found]] = _assemble(parts.filter(found), order, zone)
        left = left[~found]
    return times[encoded.indices.to_numpy()]


def parse_pattern(texts: pa.StringArray, pattern: str, zone: str) -> np.ndarray:
    """By a pattern of `datetime.strptime`. Raises `ValueError` if the pattern is none."""
    import pandas as pd  # Slow to import, and needed only here.

    encoded = texts.fill_null("").dictionary_encode()
    parsed = pd.to_datetime(encoded.dictionary.to_pandas(), format=pattern, errors="coerce", utc=True)
    times = parsed.dt.tz_localize(None).to_numpy("datetime64[us]").astype(np.int64)
    return (times if "%z" in pattern.lower() else to_utc(times, zone))[encoded.indices.to_numpy()]


def to_utc(times: np.ndarray, zone: str) -> np.ndarray:
    """From wall-clock times in a zone. An hour that daylight saving repeats is taken as the earlier one."""
    if zone == "UTC":
        return times
    local = pa.array(times, pa.timestamp("us"), mask=(times < EARLIEST) | (times >= LATEST))
    return _as_microseconds(pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest"))


def _as_microseconds(stamps: pa.TimestampArray) -> np.ndarray:
    return stamps.cast(pa.int64()).fill_null(NO_TIME).to_numpy()


def _parse_strict_iso(texts: pa.StringArray, zone: str) -> np.ndarray | None:
    """The fast path, for batches without a single exception."""
    if len(texts) and (texts[0].as_py() or "").endswith(" UTC"):  # As BigQuery writes them.
        texts = pc.replace_substring(texts, " UTC", "Z")
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            texts[:1].cast(kind)  # A cast that fails goes on to the end, and slowly.
            times = _as_microseconds(texts.cast(kind))
        except pa.ArrowInvalid:
            continue
        return times if kind.tz else to_utc(times, zone)
    return None


def _assemble(parts: pa.StructArray, order: str, zone: str) -> np.ndarray:
    """Times from the groups of a pattern; impossible ones, such as 30 February, are unreadable."""
    fields = dict(zip(parts.type.names, parts.flatten(), strict=True))

    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(fields[name], 1, "0").cast(pa.int64()).to_numpy()

    def says(name: str, word: str) -> np.ndarray:
        return flags(pc.equal(fields[name], word)) if name in fields else np.zeros(len(parts), bool)

    dates = pc.binary_join_element_wise(fields["date"], fields.get("year", ""), "").dictionary_encode()
    midnight = _midnights(dates.dictionary, order)[dates.indices.to_numpy()]
    hour, minute, second = map(number, ("hour", "minute", "second"))
    twelve_hours = says("half", "a") | says("half", "p")
    valid = (midnight >= EARLIEST) & (hour < np.where(twelve_hours, 13, 24)) & (minute < 60) & (second <= 60)
    hour = np.where(twelve_hours, hour % 12 + 12 * says("half", "p"), hour)
    fraction = pc.utf8_rpad(fields["fraction"], 6, "0").cast(pa.int64()).to_numpy()
    local = midnight + (hour * 3600 + minute * 60 + second) * SECOND + fraction

    named = pc.index_in(fields["zone"], pa.array(_ZONE_HOURS.keys()))
    named_hours = np.array(list(_ZONE_HOURS.values()))[named.fill_null(0).to_numpy()]
    offset = number("zone_hour") * 60 + number("zone_minute")
    valid &= flags(named.is_valid()) & (offset < 24 * 60)
    offset = named_hours * 60 + np.where(says("sign", "-"), -offset, offset)
    times = np.where(says("zone", "") & says("sign", ""), to_utc(local, zone), local - offset * 60 * SECOND)
    return np.where(valid, times, NO_TIME)


def _midnights(dates: pa.StringArray, order: str) -> np.ndarray:
    words = r"(\d+)(?:st|nd|rd|th)?|(sep)t(?:ember)?|([a-z]+)|."
    spaced = pc.replace_substring_regex(dates, words, r" \1\2\3 ")
    starts = (*_BY_ORDER[order], "%d %b", "%b %d", "%d %B", "%B %d")
    formats = [f"{start} {year}" for start in starts for year in ("%y", "%Y")] + _YEAR_FIRST
    query = f"SELECT coalesce(epoch_us(try_strptime(unnest(string_split(?, ',')), {formats})), ?)"
    with _database().cursor() as cursor:
        rows = cursor.execute(query, [",".join(spaced.to_pylist()), NO_TIME]).fetchall()
    return np.array(rows, np.int64).ravel()
