"""Choosing time windows that hold enough users."""

import numpy as np

from rec_pipeline.config.split import TimeSplit
from rec_pipeline.data.active_days import first_active_day
from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.data.windows import LARGEST_SHARE, Windows, require_training_days
from rec_pipeline.tasks.recommend.dataset.spool import Spool

_NEVER = np.iinfo(np.int32).max


def choose_windows(spool: Spool, split: TimeSplit, last_day: int) -> Windows:
    """The windows that `split` sets or, by default, the shortest that hold `split.min_users` users."""
    calendar = _Calendar(spool, last_day)
    end = last_day + 1
    # The windows depend on each other: a longer validation window leaves fewer items known, which can
    # cost the test window users. The test window only ever grows here, so this ends.
    test_days, validation_days = 0, split.validation_days or 1
    while True:
        needed = split.test_days or calendar.shortest_window(end, validation_days, split.min_users)
        if needed <= test_days:
            break
        test_days = needed
        validation_days = split.validation_days or calendar.shortest_window(end - needed, 0, split.min_users)
    windows = Windows(end - test_days - validation_days, end - test_days, end)
    require_training_days(windows, first_active_day(calendar.counts), "leave_one_out")
    return windows


class _Calendar:
    """Tells how many events and held-out users a window would have, for all its possible starts at once."""

    def __init__(self, spool: Spool, last_day: int) -> None:
        self._spool = spool
        self.first_day = min(int(rows.times.min()) for rows in spool) // DAY
        self._daily_events = np.zeros(last_day + 1 - self.first_day, dtype=np.int64)
        self._learned = np.full(spool.item_rows, _NEVER, dtype=np.int64)
        """For each item the first day that makes it known, if training includes that day."""
        for rows in spool:
            days = rows.times // DAY - self.first_day
            self._daily_events += np.bincount(days, minlength=len(self._daily_events))
            # A user trains only from the second event on, so the first counts when the second comes.
            firsts, trains = rows.offsets[:-1], rows.lengths >= 2
            days[firsts[trains]] = days[firsts[trains] + 1]
            days[firsts[~trains]] = _NEVER
            np.minimum.at(self._learned, rows.items, days)

    @property
    def counts(self) -> dict[int, int]:
        """Events on each day that has any."""
        return {self.first_day + day: count for day, count in enumerate(self._daily_events.tolist()) if count}

    def shortest_window(self, end: int, gap: int, min_users: int) -> int:
        """The length of a window that ends before the day `end` and starts `gap` days after training ends.

        Where `min_users` are out of reach, it holds as many as it can within its share of the events; it
        passes that share only to hold anybody at all.
        """
        days = end - self.first_day
        if days <= gap:  # Nothing is left to train on, which the caller refuses.
            return 1
        users = self._users_by_start(days, gap)[::-1]
        events = self._daily_events[:days][::-1].cumsum()
        allowed = events <= LARGEST_SHARE * self._daily_events.sum()
        wanted = np.clip(users[allowed].max(initial=0), 1, min_users)
        return int(np.argmax(users >= wanted)) + 1

    def _users_by_start(self, days: int, gap: int) -> np.ndarray:
        """How many users have a target in `start:days`, for each start. Days count from `first_day`."""

        def possible_starts(rows: Sequences) -> tuple[np.ndarray, np.ndarray]:
            # If any event of a user can be a target, the last one can: it has the longest history.
            lengths = rows.count(rows.times < (self.first_day + days) * DAY)
            firsts = rows.offsets[:-1][lengths >= 2]
            lasts = firsts + lengths[lengths >= 2] - 1
            histories = np.column_stack([firsts, lasts]).ravel()
            earliest = np.minimum.reduceat(self._learned[rows.items], histories)[::2] + 1 + gap
            latest = rows.times[lasts] // DAY - self.first_day
            return earliest[earliest <= latest], latest[earliest <= latest]

        changes = np.zeros(days + 1, dtype=np.int64)
        for earliest, latest in self._spool.map(possible_starts):
            np.add.at(changes, earliest, 1)
            np.add.at(changes, latest + 1, -1)
        return changes.cumsum()[:days]
