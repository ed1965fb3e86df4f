"""Where a log really begins and ends, judged from its events per day.

A few rows with a wrong date, or the first minutes of a day, are *strays*. They must not choose a date.
Days count from 1970, and `counts` has only the days with events.
"""

from collections.abc import Mapping
from itertools import pairwise
from statistics import median

_RECENT_DAYS = 7
_WEEKS = (7, 14, 21, 28)
_HANDFUL = 5
_FEW = 20


def last_active_day(counts: Mapping[int, int]) -> int:
    """The last day with events, not counting strays."""
    days = sorted(counts)
    end, tail, before = len(days), 0, sum(counts.values())
    for cut in range(len(days) - 1, 0, -1):
        tail, before = tail + counts[days[cut]], before - counts[days[cut]]
        if tail > before / 20:
            break
        if tail <= _most_strays(counts, days[max(cut - _RECENT_DAYS, 0) : cut], days[end - 1]):
            end, tail = cut, 0
    return days[end - 1]


def first_active_day(counts: Mapping[int, int]) -> int:
    return -last_active_day({-day: count for day, count in counts.items()})


def is_usually_quiet(counts: Mapping[int, int], day: int, last: int) -> bool:
    """Whether that weekday had next to no events in the four weeks up to `last`, as when a shop is closed."""
    start = max(last + 1 - _WEEKS[-1], first_active_day(counts))
    alike = [counts.get(other, 0) for other in range(start, last + 1) if (day - other) % 7 == 0]
    return bool(alike) and median(alike) < _HANDFUL


def _most_strays(counts: Mapping[int, int], recent: list[int], last: int) -> float:
    """The largest number of events after the `recent` days, up to the day `last`, that count as strays."""
    usual = median(counts[day] for day in recent)
    weekdays = [counts[day] for back in _WEEKS if (day := last - back) in counts and day <= recent[-1]]
    if len(weekdays) > 1:  # A Sunday that is as quiet as every Sunday is a full day.
        usual = min(usual, median(weekdays))
    spacing = median([later - day for day, later in pairwise(recent)] or [1])
    expected = usual * (last - recent[-1]) / spacing
    # However long the gap, a good part of a day's events means that the shop has opened again.
    return min(max(expected / 12, min(expected / 6, _HANDFUL)), max(usual / 4, _FEW))
