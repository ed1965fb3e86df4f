"""What the events must satisfy before anything is trained on them."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from math import sqrt
from statistics import median
from typing import Any

from rec_pipeline.config.data import CheckSettings, DataSettings
from rec_pipeline.data.active_days import is_usually_quiet
from rec_pipeline.data.events import Events
from rec_pipeline.data.sequences import as_date, day_number
from rec_pipeline.data.summary import Summary, spell_time

_CLOCK_SKEW = timedelta(minutes=10)
_USUAL_DAYS = 28
_FEWEST_DAYS = 3
_FEWEST_DAILY_EVENTS = 20
"""Below this, a day with half the events is chance."""
_JUMP_DAYS = 14
"""A higher share of rows left out becomes the usual one after this many days."""


@dataclass(frozen=True)
class Finding:
    name: str
    passed: bool
    blocking: bool
    """Whether a failure stops the run. If not, it is a warning."""
    message: str
    figures: dict[str, Any]


def check_events(
    events: Events, data: DataSettings, now: datetime | None = None, scheduled: date | None = None
) -> list[Finding]:
    """The findings `schema`, `reject_share`, `volume` and `future_times`, from the manifest alone.

    For a `scheduled` run, `volume` also requires that date's events to have arrived.
    """
    now = now or datetime.now(UTC)
    return [
        _check_schema(events.summary),
        check_reject_share(events.summary, data.checks),
        (scheduled and _missing_days(events, scheduled)) or _check_volume(events, now.date(), data.checks),
        _check_future_times(events, now, data.checks),
    ]


def _check_schema(summary: Summary) -> Finding:
    """A file whose columns cannot be found never gets this far: `ingest` raises `SchemaError`."""
    columns = {
        setting: " or ".join(map(str, names))
        for setting, names in summary.detected.items()
        if setting.endswith("_column")
    }
    roles = ", ".join(f"{setting.removesuffix('_column')} from {name}" for setting, name in columns.items())
    return Finding(
        "schema",
        True,
        True,
        f"Every file has its columns{f': {roles}' if roles else ''}.",
        {"files": summary.files} | columns,
    )


def check_reject_share(summary: Summary, settings: CheckSettings) -> Finding:
    # Filtered rows do not count: they would hide that most rows of the wanted type are bad.
    rows = summary.events + summary.repeated + summary.rejected + summary.left_out.get("guests", 0)
    share = summary.rejected / max(rows, 1)
    passed = share <= settings.max_reject_share and summary.events > 0
    message = f"{summary.rejected:,} of {rows:,} rows ({share:.2%}) were rejected"
    if passed:
        message += "."
    else:
        examples = "".join(f"\n  {row}" for row in summary.bad_rows)
        message += (
            f", and data.checks.max_reject_share allows {settings.max_reject_share:.2%}. The first are:"
            f"{examples}\n`rec-pipeline inspect URI --rejects FILE` writes them all to a file."
        )
    for what, days in (("no user", summary.guest_days), ("no item", summary.itemless_days)):
        if jump := _jump(summary, days, settings.max_left_out_rise):
            day, now, before = jump
            passed = False
            message += (
                f" From {as_date(day)} on, {now:.0%} of the rows have {what}, where no day of the four weeks "
                f"before had more than {before:.0%}. Check the export, or if that is as it should be, raise "
                "data.checks.max_left_out_rise."
            )
    figures = {"rejected": summary.rejected, "share": share, **summary.left_out}
    return Finding("reject_share", passed, True, message, figures)


def _jump(summary: Summary, left_out: dict[int, int], most: float) -> tuple[int, float, float] | None:
    """A recent day since which the share of rows `left_out` has been far higher, that share, and the old.

    The more the earlier days differ from each other, the larger a rise has to be.
    """
    rows = Counter(summary.hashes.counts()) + Counter(summary.itemless_days)
    recent = sorted(day for day in rows if rows[day] >= _FEWEST_DAILY_EVENTS)[-_USUAL_DAYS - _JUMP_DAYS :]
    fewest = median(rows[day] for day in recent) / 4 if recent else 0  # One order can fill a day's start.
    days = [day for day in recent if rows[day] >= fewest]
    shares = [left_out.get(day, 0) / rows[day] for day in days]
    for start in range(max(len(days) - _JUMP_DAYS, 1), len(days)):
        before, since = shares[max(start - _USUAL_DAYS, 0) : start], min(shares[start:])
        chance = 1 / sqrt(min(rows[day] for day in days[start - 1 :]))
        spread = max(before) - median(before) if len(before) >= _FEWEST_DAYS else most
        all_gone = since == 1 and max(before) + chance < 1 and most < 1
        if all_gone or since > max(before) + most + max(spread, chance):
            return days[start], shares[-1], max(before)
    return None


def _missing_days(events: Events, scheduled: date) -> Finding | None:
    """A failure if the log ends before that date, unless only days follow that are quiet every week."""
    if not (last := events.last_active_day(scheduled)):
        return None
    counts, end = events.summary.daily_events(day_number(scheduled)), day_number(last)
    if all(is_usually_quiet(counts, day, end) for day in range(end + 1, day_number(scheduled) + 1)):
        return None
    strays = sum(count for day, count in counts.items() if day > end)
    found = f"only {strays:,}" if strays else "none"
    message = (
        f"The events of {scheduled} have not arrived: after {last} there are {found}. "
        "Nothing is trained, and the champion stays. Run the date again once its file is in data.events."
    )
    return Finding("volume", False, True, message, {"day": scheduled.isoformat(), "events": strays})


def _check_volume(events: Events, today: date, settings: CheckSettings) -> Finding:
    counts = events.daily_counts()
    finding = _compare_volume(counts, today, settings)
    last = events.cutoff(today - timedelta(days=1))
    if not (strays := [day for day in counts if last < day < today]):
        return finding
    note = (
        f"The log ends on {last}. The {sum(counts[day] for day in strays):,} event(s) after it, "
        f"up to {strays[-1]}, are too few to count and are left out."
    )
    if finding.passed:
        return replace(finding, passed=False, blocking=False, message=note)
    return replace(finding, message=f"{finding.message} {note}")


def _compare_volume(counts: dict[date, int], today: date, settings: CheckSettings) -> Finding:
    """Compares the last complete day with the four weeks before it."""
    complete = [day for day in counts if day < today]
    span = min((complete[-1] - complete[0]).days, _USUAL_DAYS) if complete else 0
    if span < _FEWEST_DAYS:
        return Finding("volume", True, settings.block_on_volume, "There are too few days to compare.", {})
    last = complete[-1]
    before = [counts.get(last - timedelta(days=back), 0) for back in range(1, span + 1)]
    # A shop that is quiet every Sunday has not lost its data.
    usual = min(median(before), median(before[6::7] or before))
    passed = usual < _FEWEST_DAILY_EVENTS or counts[last] >= settings.min_volume_share * usual
    message = f"{last} has {counts[last]:,} events, where {usual:,.0f} are usual."
    if not passed:
        message += (
            f" That is below data.checks.min_volume_share ({settings.min_volume_share:.0%}), "
            "so the log's last day may be incomplete."
        )
    figures = {"day": last.isoformat(), "events": counts[last], "usual": usual}
    return Finding("volume", passed, settings.block_on_volume, message, figures)


def _check_future_times(events: Events, now: datetime, settings: CheckSettings) -> Finding:
    last = events.summary.last
    if last is None or last <= now + _CLOCK_SKEW:
        return Finding(
            "future_times", True, settings.block_on_future_times, "No event lies in the future.", {}
        )
    later = sum(count for day, count in events.daily_counts().items() if day > now.date())
    message = (
        f"Events lie in the future, up to {spell_time(last)}; {later:,} are dated after today. "
        "Check the sender's clock, data.source.timezone and data.source.timestamp_format."
    )
    figures = {"after_today": later, "last": spell_time(last)}
    return Finding("future_times", False, settings.block_on_future_times, message, figures)
