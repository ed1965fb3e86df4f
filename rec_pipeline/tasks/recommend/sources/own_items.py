"""A batch of histories, summed up for each user and item. The order within a basket plays no part."""

from functools import cached_property

import numpy as np

from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, begins, keys_of


class OwnItems:
    """Arrays have an entry for each of `pairs`, unless they say otherwise. Ages are in days."""

    def __init__(self, histories: Sequences, at: np.ndarray) -> None:
        self.users, known = len(histories), histories.items >= 0
        self._events = events = histories if known.all() else histories.where(known)
        self._rows = np.arange(self.users).repeat(events.lengths)
        keys = keys_of(self._rows, events.items)
        self._order = keys.argsort(kind="stable")
        is_first = begins(keys := keys[self._order])
        self._starts, is_last = is_first.nonzero()[0], _ends(is_first)
        self.pairs = Pairs(keys[self._starts])
        self._ages = np.maximum(at[self._rows] - events.times, 0) / DAY
        # These two are in the order of the pairs. The second marks a pair's last event of each day.
        self._sorted_ages = self._ages[self._order]
        self._ends_a_day = _ends(begins(events.times[self._order] // DAY)) | is_last
        self._lasts = self._order[is_last]
        self.first_age, self.last_age = self._sorted_ages[self._starts], self._ages[self._lasts]
        self._recencies: dict[tuple[float, int], Scores] = {}

    def column(self, name: str, default: float) -> np.ndarray:
        """For each event."""
        columns = self._events.columns
        return columns[name] if name in columns else np.full(len(self._rows), default)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum of a number that each event has."""
        return np.add.reduceat(values[self._order].astype(np.float64), self._starts)

    def days(self, half_life: float = np.inf) -> np.ndarray:
        """On how many days the user had the item. Each counts half after `half_life` days."""
        return self._decayed(self._sorted_ages, half_life)

    def recency(self, half_life: float, most: int) -> Scores:
        """Weights for the user's `most` latest and most frequent items, with a sum of 1."""
        if (half_life, most) not in self._recencies:
            weights = self._decayed(self._since_latest, half_life).astype(np.float32)
            self._recencies[half_life, most] = Scores(self.pairs, weights).shares(self.users, most)
        return self._recencies[half_life, most]

    def latest(self, decay: float, most: int) -> Scores:
        """The same, where each later basket multiplies a weight by `decay`. With 0, only the last counts."""
        return Scores(self.pairs, (decay**self.later_baskets).astype(np.float32)).shares(self.users, most)

    @cached_property
    def later_baskets(self) -> np.ndarray:
        """How many baskets the user has had since the item."""
        baskets = self._begins(self._events.times).cumsum()
        return baskets[self._events.offsets[1:][self.pairs.rows] - 1] - baskets[self._lasts]

    @cached_property
    def distinct(self) -> np.ndarray:
        """For each user, the number of items."""
        return self.pairs.counts(self.users)

    @cached_property
    def active_days(self) -> np.ndarray:
        """For each user."""
        return np.bincount(self._rows[self._begins(self._events.times // DAY)], minlength=self.users)

    @cached_property
    def idle_days(self) -> np.ndarray:
        """For each user, the age of the last event."""
        return self._age_of(self._events.offsets[1:] - 1)

    @cached_property
    def known_days(self) -> np.ndarray:
        """For each user, the age of the first event."""
        return self._age_of(self._events.offsets[:-1])

    def _age_of(self, events: np.ndarray) -> np.ndarray:
        """0 for a user without events."""
        return (
            self._ages.take(events, mode="clip") * (self.distinct > 0)
            if len(self._ages)
            else np.zeros(self.users)
        )

    def _decayed(self, ages: np.ndarray, half_life: float) -> np.ndarray:
        return np.add.reduceat(np.exp2(ages / -half_life) * self._ends_a_day, self._starts)

    @cached_property
    def _since_latest(self) -> np.ndarray:
        return self._sorted_ages - self.idle_days[self._rows]

    def _begins(self, moments: np.ndarray) -> np.ndarray:
        """Marks the events at which the user or the moment changes."""
        return begins(self._rows) | begins(moments)


def _ends(firsts: np.ndarray) -> np.ndarray:
    """From marks on the first of each run, those on the last."""
    return np.concatenate([firsts[1:], firsts[:1]])
