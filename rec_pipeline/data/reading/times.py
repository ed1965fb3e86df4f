"""A column of times in any unit or spelling, as microseconds since 1970, UTC."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.source import EPOCH_UNITS
from rec_pipeline.data.reading import dates
from rec_pipeline.data.reading.dates import EARLIEST, LATEST, NO_TIME, SECOND
from rec_pipeline.data.reading.lists import elements
from rec_pipeline.data.reading.table import Batch, Faults, Table, matches
from rec_pipeline.data.reading.values import as_numbers, as_text, is_blank
from rec_pipeline.errors import InputError

_NANOSECONDS = dict(zip(EPOCH_UNITS, (10**9, 10**6, 10**3, 1), strict=True))
_NANOSECONDS_OF_ARROW = dict(zip(("s", "ms", "us", "ns"), _NANOSECONDS.values(), strict=True))
_SPREADSHEET_1970 = 25_569
_YEAR_1980 = 315_532_800 * SECOND
_SAMPLE = 2000
_YEAR_LAST = r"^([A-Za-z]+[.,]* +)?\d\d?[-/. ] ?\d\d?([-/. ]|[.,] )\d\d"
_YEAR_AT_EITHER_END = r"^\d\d-(0[1-9]|1[0-2])-([0-2]\d|3[01])(\D|$)"
_SHORT_YEAR = r"^\d\d?[-/.]\d\d?[-/.]\d\d(\D|$)"


class TimeColumn:
    """One format holds for the whole file: the one that is set, or else the one that its values show."""

    def __init__(self, table: Table, name: str, clock: str | None, format: str | None, zone: str) -> None:
        self._table, self._name, self._clock, self._zone = table, name, clock, zone
        self._setting = f"{table.section}.timestamp_format"
        first = self._filled(table.head([name, clock or name]))
        first = first if len(first) else next(self._filled_batches(), first)
        sample = first.take(np.arange(0, len(first), len(first) // _SAMPLE + 1))
        self.format = None if _is_typed(sample) or not len(sample) else format or self._detect(sample)
        """`None` where the column's type says it all."""
        self._earliest = EARLIEST
        if self.format in EPOCH_UNITS:
            times = self._convert(sample)
            times = times[times != NO_TIME]
            if 2 * (times >= _YEAR_1980).sum() >= len(times):
                self._earliest = _YEAR_1980  # What is earlier is a placeholder, cut short or in another unit.
            elif format is None:
                table.warn(
                    f"the times in {name} are small numbers, and were read as {self.format} since 1970. "
                    "If they give only an order, use split.kind=leave_one_out."
                )

    def values(self, batch: Batch) -> pa.Array:
        """The column as it stands in the file, joined with the clock's."""
        return self._joined(batch.columns)

    def _joined(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        values = elements(columns[self._name])
        if self._clock:
            days = pc.replace_substring_regex(as_text(values), r"[ T]00:00(:00(\.0+)?)?$", "")
            values = pc.binary_join_element_wise(days, as_text(elements(columns[self._clock])), " ")
        if _is_typed(values) or pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            return values
        return pc.utf8_trim_whitespace(as_text(values))

    def read(self, values: pa.Array) -> tuple[np.ndarray, Faults]:
        times = self._convert(values)
        bad = (times < self._earliest) | (times >= LATEST)
        if not bad.any():
            return times, {}
        spelling = f" as {self.format} ({self._setting})" if self.format else ""
        return times, {
            f"no time in {self._name}": is_blank(as_text(values)),
            f"the value in column {self._name} is no plausible time{spelling}": bad,
        }

    def _filled(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        values = self._joined(columns).drop_null()
        return values.filter(~is_blank(values)) if pa.types.is_string(values.type) else values

    def _filled_batches(self) -> Iterator[pa.Array]:
        batches = self._table.batches([self._name, self._clock or self._name])
        return filter(len, (self._filled(batch.columns) for batch in batches))

    def _convert(self, values: pa.Array) -> np.ndarray:
        if _is_typed(values):
            stamps = values.cast(pa.timestamp("ms"), safe=False) if pa.types.is_date(values.type) else values
            times = _from_epoch(stamps.cast(pa.int64()), _NANOSECONDS_OF_ARROW[stamps.type.unit])
            return times if stamps.type.tz else dates.to_utc(times, self._zone)
        if self.format == "spreadsheet_days":
            # A sheet keeps about ten decimals of a day, which leaves the seconds a little off.
            seconds = np.round((as_numbers(values) - _SPREADSHEET_1970) * 86_400)
            return dates.to_utc(_scale(seconds, 10**9), self._zone)
        if self.format in EPOCH_UNITS:
            return _from_epoch(values, _NANOSECONDS[self.format])
        if self.format and "%" in self.format:
            try:
                return dates.parse_pattern(as_text(values), self.format, self._zone)
            except (ValueError, re.error) as error:
                raise InputError(f"{self._setting} is not a valid pattern: {error}") from None
        return dates.parse_dates(as_text(values), self.format or "iso", self._zone)

    def _detect(self, sample: pa.Array) -> str:
        texts = as_text(sample)
        numbers = as_numbers(_ungrouped(texts))
        numbers = numbers[np.isfinite(numbers)]
        if 2 * len(numbers) <= matches(texts, r"\d").sum():
            return self._detect_order() if matches(texts, _YEAR_LAST).mean() > 0.05 else "iso"
        compact = matches(texts, r"^(19\d{6}(\d{4}|\d{6})?|20\d{6}(\d\d){0,3})$")
        if compact.mean() > 0.5 and _is_date(texts.filter(compact), "iso").sum() >= 0.9 * len(numbers):
            return "iso"
        if pa.types.is_string(sample.type) and matches(texts, r"^\d[.,]\d{1,5}E\+\d\d$").any():
            self._table.warn(
                f"a spreadsheet has rounded the times in {self._name} to E+ form; they may be far off."
            )
        if numbers.min() > 30_000 and numbers.max() < 60_000:
            if (numbers % 1).any() or re.search("dat|dt$", self._name.lower()):
                return "spreadsheet_days"
            raise InputError(
                f"In {self._table.uri}, a timestamp such as {texts[0]} ({self._name}) may be a "
                f"spreadsheet's day or seconds. Set {self._setting} to spreadsheet_days or seconds."
            )
        return EPOCH_UNITS[np.searchsorted([1e11, 1e14, 1e17], np.quantile(numbers, 0.5, method="lower"))]

    def _detect_order(self) -> str:
        """Reads on until a day above 12 shows which number is the day."""
        example = ""
        for values in self._filled_batches():
            texts = pc.unique(values.filter(matches(values, _YEAR_LAST)))
            if not len(texts):
                continue
            example = example or texts[0].as_py()
            if matches(texts, _YEAR_AT_EITHER_END).all():
                raise InputError(
                    f"In {self._table.uri}, the timestamp {example!r} ({self._name}) may begin or end with "
                    f"the year. Set {self._setting} to day_first, month_first or a pattern such as %y-%m-%d."
                )
            if matches(texts[:1], _SHORT_YEAR).any():
                self._table.warn(
                    f"the last number of {example!r} was read as the year. If not, set {self._setting}."
                )
            by_day, by_month = _is_date(texts, "day_first"), _is_date(texts, "month_first")
            only_day, only_month = (by_day & ~by_month).sum(), (by_month & ~by_day).sum()
            if min(only_day, only_month) > max(only_day, only_month) / 20:
                day, month = (texts.filter(only)[0] for only in (by_day & ~by_month, by_month & ~by_day))
                raise InputError(
                    f"{self._table.uri} has timestamps with the day first ({day}) and with the month first "
                    f"({month}). Mend the file, or set {self._setting} to day_first or month_first."
                )
            if only_month > only_day:
                return "month_first"
            # Nobody puts the month first in a date with points.
            if only_day or not by_day.any() or matches(texts, r"^\d\d?\. ?\d\d?\.").all():
                return "day_first"
        raise InputError(
            f"In {self._table.uri}, the timestamp {example!r} ({self._name}) is ambiguous, and no other "
            "shows whether the day or the month comes first. "
            f"Set {self._setting} to day_first or month_first."
        )


def holds_dates(values: pa.Array) -> bool:
    """Whether nearly all of a sample's values, blanks aside, are of a type for times or spell out a date."""
    if _is_typed(values):
        return len(values) > values.null_count
    texts = as_text(values)
    texts = texts.filter(~is_blank(texts))[:200]
    texts = texts.filter(matches(texts, r"\d")) if matches(texts, r"\d").sum() > len(texts) / 2 else texts
    if not len(texts) or matches(texts, r"\w.*[-/. 年].*[-/. 月].*\d|\pL.* \d{4}|^\d{8}T\d").mean() < 0.9:
        return False
    return (_is_date(texts, "day_first") | _is_date(texts, "month_first")).mean() >= 0.9


def _is_typed(values: pa.Array) -> bool:
    return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)


def _is_date(texts: pa.StringArray, order: str) -> np.ndarray:
    return dates.parse_dates(texts, order, "UTC") != NO_TIME


def _ungrouped(texts: pa.StringArray) -> pa.StringArray:
    """1,710,320,400 as 1710320400."""
    grouped = pc.match_substring_regex(texts, r"^\d{1,3}([,.' ]\d{3}){2,}$")
    return (
        pc.if_else(grouped, pc.replace_substring_regex(texts, r"[,.' ]", ""), texts)
        if grouped.true_count
        else texts
    )


def _from_epoch(values: pa.Array, nanoseconds: int) -> np.ndarray:
    """Integers are converted exactly: a float64 cannot hold today's nanoseconds."""
    if pa.types.is_floating(values.type):
        return _scale(as_numbers(values), nanoseconds)
    if pa.types.is_integer(values.type):
        return _scale(values.cast(pa.int64(), safe=False).fill_null(NO_TIME).to_numpy(), nanoseconds)
    if pc.all(pc.ascii_is_decimal(values)).as_py():
        with suppress(pa.ArrowInvalid):
            return _from_epoch(values.cast(pa.int64()), nanoseconds)
    texts = _ungrouped(values)
    whole = matches(texts, r"^(\d{1,18}|[1-8]\d{18})$")
    exact = _from_epoch(pc.if_else(whole, texts, None).cast(pa.int64()), nanoseconds)
    return np.where(whole, exact, _scale(as_numbers(pc.if_else(whole, None, texts)), nanoseconds))


def _scale(numbers: np.ndarray, nanoseconds: int) -> np.ndarray:
    """Microseconds from numbers in a unit of that many nanoseconds."""
    valid = (numbers > NO_TIME) & (np.abs(numbers) < LATEST * 1000 / nanoseconds)
    numbers = np.where(valid, numbers, 0)
    times = numbers // 1000 if nanoseconds == 1 else numbers * (nanoseconds // 1000)
    return np.where(valid, np.round(times).astype(np.int64, copy=False), NO_TIME)
