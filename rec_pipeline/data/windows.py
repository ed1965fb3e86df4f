"""Where the time split cuts. Days are UTC days, counted from the epoch."""

from dataclasses import dataclass

import numpy as np

from rec_pipeline.config.split import TimeSplit
from rec_pipeline.data.active_days import first_active_day
from rec_pipeline.data.facts import DateRange, HeldOutDays
from rec_pipeline.data.sequences import as_date
from rec_pipeline.errors import InputError

LARGEST_SHARE = 0.1
"""A window of default length stops growing at this share of the events, so that enough are left to train."""


@dataclass(frozen=True)
class Windows:
    """The first day of each window, and the day after the last. Training ends where validation starts."""

    validation: int
    test: int
    end: int

    def dates(self) -> HeldOutDays:
        def span(start: int, end: int) -> DateRange:
            return DateRange(first_day=as_date(start), last_day=as_date(end - 1), days=end - start)

        return HeldOutDays(validation=span(self.validation, self.test), test=span(self.test, self.end))


def windows_of_rows(counts: dict[int, int], split: TimeSplit) -> Windows:
    """Chooses the windows for impressions or edges, from the number of rows on each day."""
    borders, allowed = [max(counts) + 1], LARGEST_SHARE * sum(counts.values())
    for length in (split.test_days, split.validation_days):
        days = sorted((day for day in counts if day < borders[0]), reverse=True) or [borders[0] - 1]
        rows = np.cumsum([counts.get(day, 0) for day in days])
        enough, most = int(rows.searchsorted(split.min_users)), int(rows.searchsorted(allowed, "right")) - 1
        taken = min(enough, max(most, 0))
        borders.insert(0, borders[0] - length if length else days[taken])
    require_training_days(windows := Windows(*borders), first_active_day(counts), "given")
    return windows


def require_training_days(windows: Windows, first_day: int, other_split: str) -> None:
    if windows.validation <= first_day:
        end = windows.end
        shorten = (
            "Lower split.validation_days and split.test_days, take"
            if end - windows.validation > 2
            else "Take"
        )
        raise InputError(
            f"The events span {end - first_day} day(s), from {as_date(first_day)} to {as_date(end - 1)}, "
            f"which leaves none to train on before {windows.test - windows.validation} validation and "
            f"{end - windows.test} test day(s). {shorten} in more days (data.lookback_days, --as-of), or set "
            f"split.kind={other_split}."
        )
