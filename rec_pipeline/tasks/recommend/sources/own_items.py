"""A batch of histories, summed up for each user and item. The order within a basket plays no part."""

from functools import cached_property

import numpy as np

from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, keys_of


class OwnItems:
    """Arrays have an entry for each of `pairs`, unless they say otherwise. Ages are in days."""

    def __init__(self, histories: Sequences, at: np.ndarray) -> None:
        self.users = len(histories)
        self._events = events = histories.where(histories.items >= 0)
        self._rows = np.arange(self.users).repeat(events.lengths)
        keys = keys_of(self._rows, events.items)
        self._order = np.argsort(keys, kind="stable")
        self._starts = np.flatnonzero(np.diff(keys[self._order], prepend=-1))
        self.pairs = Pairs(keys[self._order[self._starts]])
        self._ages = np.maximum(at[self._rows] - events.times, 0) / DAY
        self._lasts = self._order[np.append(self._starts, len(keys))[1:] - 1]
        self.first_age, self.last_age = self._ages[self._order[self._starts]], self._ages[self._lasts]

    def column(self, name: str, default: float) -> np.ndarray:
        """For each event."""
        return self._events.columns.get(name, np.full(len(self._rows), default))

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum of a number that each event has."""
        return np.add.reduceat(values[self._order].astype(np.float64), self._starts)

    def days(self, half_life: float = np.inf) -> np.ndarray:
        """On how many days the user had the item. Each counts half after `half_life` days."""
        return np.add.reduceat(np.exp2(-self._ages[self._order] / half_life) * self._ends_a_day, self._starts)

    def recency(self, half_life: float, most: int) -> Scores:
        """Weights for the user's `most` latest and most frequent items, with a sum of 1."""
        since_latest = (self._ages - self.idle_days[self._rows])[self._order]
        weights = np.add.reduceat(np.exp2(-since_latest / half_life) * self._ends_a_day, self._starts)
        return Scores(self.pairs, weights.astype(np.float32)).shares(self.users, most)

    @cached_property
    def later_baskets(self) -> np.ndarray:
        """How many baskets the user has had since the item."""
        baskets = self._begins(self._events.times).cumsum()
        return baskets[self._events.offsets[1:][self.pairs.rows] - 1] - baskets[self._lasts]

    @cached_property
    def active_days(self) -> np.ndarray:
        """For each user."""
        return self._events.count(self._begins(self._events.times // DAY))

    @cached_property
    def idle_days(self) -> np.ndarray:
        """For each user, the age of the last event."""
        return np.append(self._ages, 0)[self._events.offsets[1:] - 1] * (self._events.lengths > 0)

    @cached_property
    def known_days(self) -> np.ndarray:
        """For each user, the age of the first event."""
        return np.append(self._ages, 0)[self._events.offsets[:-1]] * (self._events.lengths > 0)

    def _begins(self, moments: np.ndarray) -> np.ndarray:
        """Marks the events at which the user or the moment changes."""
        return (np.diff(self._rows, prepend=-1) != 0) | (np.diff(moments, prepend=0) != 0)

    @cached_property
    def _ends_a_day(self) -> np.ndarray:
        """In the order of the pairs: marks a pair's last event of each day."""
        marks = np.diff(self._events.times[self._order] // DAY, append=0) != 0
        marks[np.append(self._starts, len(marks))[1:] - 1] = True
        return marks
