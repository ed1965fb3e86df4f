"""Choosing the periods that a dataset holds out. Days are UTC days, counted from the epoch."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from rec_pipeline.config.split import TimeSplit
from rec_pipeline.data.active_days import first_active_day
from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.data.windows import Windows, require_training_days
from rec_pipeline.tasks.recommend.dataset.spool import Spool

_USUAL_HORIZON = 7
_FEWEST_PERIODS_IN_A_LOG = 6
_MOST_PERIODS = 6
"""Of each part, by default. The sources are fitted anew for every one."""
_FEWEST_LABEL_PERIODS = 3
"""From a single period, the blend would learn which items sold in it, and not what makes an item sell."""
_LABELS_A_TEST_LIST = 4
_MOST_TARGETS, _TARGETS_A_LABEL = 10, 3
"""Where lists have many targets, the blend learns as much from fewer lists."""
_RETURNING_SHARE = 0.05
"""Where fewer of the users who could be tested have come back, the users are taken for sessions."""


@dataclass(frozen=True)
class Periods:
    windows: Windows
    horizon_days: int
    sessions: bool
    """Users do not return, so what is predicted is the rest of a session."""
    target_types: Collection[int] | None
    """The numbers of the event types that are predicted; by default all."""
    short_lived: bool = False
    short_validation: bool = False

    def cuts(self, part: str) -> range:
        """The first day of each period of `validation` or `test`."""
        windows = self.windows
        start, end = (windows.test, windows.end) if part == "test" else (windows.validation, windows.test)
        return range(start, end, self.horizon_days)


def choose_periods(
    spool: Spool,
    split: TimeSplit,
    last_day: int,
    horizon: int | None,
    target_types: Collection[int] | None,
    short_validation: bool = False,
) -> Periods:
    """Too few users in one period are made up for by more periods, within the later half of the log."""
    daily: Counter[int] = Counter()
    for days, counts in spool.map(lambda rows: np.unique(rows.times // DAY, return_counts=True)):
        daily.update(dict(zip(days.tolist(), counts.tolist(), strict=True)))
    first_day, end = first_active_day(daily), last_day + 1
    windows = [days for days in (split.test_days, split.validation_days) if days]
    longest = min([_USUAL_HORIZON, max((end - first_day) // _FEWEST_PERIODS_IN_A_LOG, 1), *windows])
    short_lived = not horizon and (item_age := _median_item_age(spool, first_day, end)) < longest
    horizon = horizon or (item_age if short_lived else longest)

    def testable(rows: Sequences) -> np.ndarray:
        cuts = range(end - horizon, end - horizon * (2 * _MOST_PERIODS + 1), -horizon)
        return np.array([Period(rows, cut, horizon, target_types).totals() for cut in cuts])

    returning, new = np.sum(list(spool.map(testable)), axis=0).transpose(1, 2, 0)
    sessions = returning[0].sum() < min(_RETURNING_SHARE * (returning + new)[0].sum(), split.min_users)
    (lists, targets), room = new if sessions else returning, max((end - first_day) // horizon // 2, 2)

    def periods(days: int | None, lists: np.ndarray, wanted: int, fewest: int, most: int) -> int:
        enough = max(int(lists.cumsum().searchsorted(wanted)) + 1, fewest)
        return max(days // horizon if days else min(enough, most, _MOST_PERIODS), 1)

    test = periods(split.test_days, lists, split.min_users, 1, room // 2)
    times, fewest = (1, 1) if short_validation else (_LABELS_A_TEST_LIST, _FEWEST_LABEL_PERIODS)
    worth = lists if short_validation else np.maximum(lists, targets // _TARGETS_A_LABEL)
    labels = periods(split.validation_days, worth[test:], times * split.min_users, fewest, room - test)
    chosen = Windows(end - (labels + test) * horizon, end - test * horizon, end)
    require_training_days(chosen, first_day, "leave_one_out")
    return Periods(chosen, horizon, bool(sessions), target_types, short_lived, short_validation)


def _median_item_age(spool: Spool, first_day: int, end: int) -> int:
    """In days, up to a week: half of the log's later events are on items that are younger."""
    born = np.full(spool.item_rows, np.iinfo(np.int64).max)
    for rows in spool:
        np.minimum.at(born, rows.items, rows.times)
    by_age = np.zeros(_USUAL_HORIZON, np.int64)
    for rows in spool:
        later = rows.where(rows.times >= (first_day + end) * DAY // 2)
        pairs = np.arange(len(later)).repeat(later.lengths) << 32 | later.items
        ages = np.minimum((later.times - born[later.items]) // DAY, 1023)
        ages = np.unique(pairs << 10 | ages) & 1023  # Once a day for a user and item, so no crawler decides.
        by_age += np.bincount(np.minimum(ages, _USUAL_HORIZON - 1), minlength=_USUAL_HORIZON)
    return int(by_age.cumsum().searchsorted(by_age.sum() / 2)) + 1


class Period:
    """A chunk of users, seen from the start of the day `cut`."""

    def __init__(self, rows: Sequences, cut: int, days: int, target_types: Collection[int] | None) -> None:
        self.before = rows.count(rows.times < cut * DAY)
        """Each user's number of events before the period."""
        self.wanted = (rows.times >= cut * DAY) & (rows.times < (cut + days) * DAY)
        self.wanted &= rows.is_of_type(target_types)
        """Marks the events that can be targets."""
        self.wanted[rows.offsets[:-1]] = False  # Nothing comes before a user's first.
        self._targets = np.minimum(rows.count(self.wanted), _MOST_TARGETS)
        active = self._targets > 0
        self.users = (active & (self.before > 0), active & (self.before == 0))
        """Marks those who return in the period, and those who begin in it and go on."""

    def totals(self) -> list[tuple[int, int]]:
        """For both kinds of `users`: their number, and that of their first `_MOST_TARGETS` target events."""
        return [(one.sum(), self._targets[one].sum()) for one in self.users]
