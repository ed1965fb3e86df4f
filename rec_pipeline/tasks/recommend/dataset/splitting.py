"""Which events train, and which are held out as targets."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

import numpy as np
import pyarrow as pa

from rec_pipeline.config.split import Split, TimeSplit
from rec_pipeline.data.sequences import DAY, Sequences, as_date
from rec_pipeline.errors import InputError
from rec_pipeline.tasks.recommend.dataset.held_out import HeldOut
from rec_pipeline.tasks.recommend.dataset.periods import Period, Periods
from rec_pipeline.tasks.recommend.dataset.spool import Spool
from rec_pipeline.tasks.recommend.facts import PeriodFacts

HELD_OUT: Final = ("validation", "test")


class Splitter(ABC):
    """Surveys the whole log once, and can then split any chunk of it."""

    lists: dict[str, int]
    """How many rows each held-out part has."""

    def __init__(self, spool: Spool, split: Split) -> None:
        self._spool, self._split = spool, split
        self._limits = {"validation": split.max_validation_users, "test": split.max_test_users}
        self.train_events = np.zeros(spool.item_rows, dtype=np.int64)
        """For each item. The model knows those that have any."""
        for items in spool.map(lambda rows: self.training(rows).items):
            np.add.at(self.train_events, items, 1)
        if not self.train_events.any():
            raise self._too_few("No user has the 2 events that training needs")

    def training(self, rows: Sequences) -> Sequences:
        """The users with an event to predict and one to predict it from."""
        lengths = self.before(rows, "validation")
        return rows.first(np.where(lengths >= 2, lengths, 0)).occupied()

    @abstractmethod
    def before(self, rows: Sequences, part: str) -> np.ndarray:
        """How many of each user's events come before that held-out part."""

    @abstractmethod
    def held_out(self, part: str) -> Iterator[pa.Table]:
        """The part's rows: each a history, with its targets and the `target_time`."""

    def period_facts(self) -> PeriodFacts | None:
        return None

    @abstractmethod
    def _too_few(self, problem: str) -> InputError: ...

    def _sample(self, possible: Callable[[Sequences], np.ndarray], name: str, most: int) -> np.ndarray:
        """The sorted indices of up to `most` of the users that `possible` marks."""
        users = np.concatenate(list(self._spool.map(lambda rows: rows.users[possible(rows)])))
        return np.sort(users[np.argsort(self._draw(users, f"{name} user"), kind="stable")[:most]])

    def _draw(self, users: np.ndarray, purpose: str) -> np.ndarray:
        """A random 63-bit number for each user, which no other user and no chunk boundary affects."""
        seed = np.random.SeedSequence([self._split.seed, *purpose.encode()])
        bits = users.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + seed.generate_state(1, np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's mixing.
            bits = (bits ^ bits >> shift) * np.uint64(factor)
        return ((bits ^ bits >> 31) >> 1).astype(np.int64)


def _among(rows: Sequences, users: np.ndarray) -> Sequences:
    return rows.take(np.flatnonzero(np.isin(rows.users, users)))


class LeaveOneOut(Splitter):
    """A row has one `target`: the user's last event in the test, and the one before in validation."""

    def __init__(self, spool: Spool, split: Split) -> None:
        super().__init__(spool, split)
        self._users = {
            part: self._sample(partial(self._has_target, part=part), part, most)
            for part, most in self._limits.items()
        }
        self.lists = {part: len(users) for part, users in self._users.items()}
        for part in HELD_OUT:
            if not self.lists[part]:
                raise self._too_few(
                    f"No user has a {part} event that follows one on an item seen in training"
                )

    @staticmethod
    def before(rows: Sequences, part: str) -> np.ndarray:
        return rows.lengths - (rows.lengths >= 3) * (2 if part == "validation" else 1)

    def held_out(self, part: str) -> Iterator[pa.Table]:
        def table_of(rows: Sequences) -> pa.Table:
            rows = _among(rows, self._users[part])
            lengths = self.before(rows, part)
            table, targets = rows.first(lengths).to_arrow(), rows.offsets[:-1] + lengths
            table = table.append_column("target", pa.array(rows.items[targets]))
            return table.append_column("target_time", pa.array(rows.times[targets]))

        return self._spool.map(table_of)

    def _has_target(self, rows: Sequences, part: str) -> np.ndarray:
        histories = rows.first(self.before(rows, part))
        return (rows.lengths >= 3) & (histories.count(self.train_events[histories.items] > 0) > 0)

    def _too_few(self, problem: str) -> InputError:
        return InputError(
            f"{problem}. With split.kind=leave_one_out a user needs 4 events to be trained on and held "
            "out. Check that the user column holds the users, and that data.lookback_days is long enough."
        )


class ByPeriod(Splitter):
    """A row is a user in a period: the history at its `cut`, and the distinct items of it as `targets`.

    A session is cut at a random event instead, and the rest of it is the targets.
    """

    def __init__(self, spool: Spool, split: Split, periods: Periods) -> None:
        self._periods = periods
        super().__init__(spool, split)
        self._users = {}
        for part, most in self._limits.items():
            for number, cut in enumerate(cuts := periods.cuts(part)):
                share = (most + number) // len(cuts)
                self._users[cut] = self._sample(partial(self._can_be_tested, cut=cut), str(cut), share)
        self.lists = {part: sum(len(self._users[cut]) for cut in periods.cuts(part)) for part in HELD_OUT}
        for part in HELD_OUT:
            if not self.lists[part]:
                raise self._too_few(f"No user has a target in the {part} periods, and an event before it")

    def before(self, rows: Sequences, part: str) -> np.ndarray:
        return rows.count(rows.times < self._periods.cuts(part)[0] * DAY)

    def held_out(self, part: str) -> Iterator[pa.Table]:
        """Period by period, so that a reader needs the counts of one cut at a time."""
        for cut in self._periods.cuts(part):
            yield from self._spool.map(partial(self._table_of, cut=cut))

    def period_facts(self) -> PeriodFacts:
        periods, split = self._periods, self._split
        assert isinstance(split, TimeSplit)
        repeats, lists = [], Counter[int]()
        for table in filter(None, self.held_out("validation")):
            repeats.append((rows := HeldOut.of(table)).repeats)
            # Only a list with a new item counts under every `recommend.filter_seen`.
            lists[table["cut"][0].as_py() // DAY] += len(np.unique(rows.rows[~rows.repeats]))
        totals = np.cumsum([lists[cut] for cut in periods.cuts("validation")[:-1]])
        enough = int(totals.searchsorted(split.min_users)) + 1
        return PeriodFacts(
            horizon_days=periods.horizon_days,
            sessions=periods.sessions,
            short_lived=periods.short_lived,
            target_types=periods.target_types,
            repeat_share=np.concatenate(repeats).mean(),
            short_validation=periods.short_validation,
            stopping_periods=None if split.validation_days else enough,
        )

    def _period(self, rows: Sequences, cut: int) -> Period:
        return Period(rows, cut, self._periods.horizon_days, self._periods.target_types)

    def _can_be_tested(self, rows: Sequences, cut: int) -> np.ndarray:
        return self._period(rows, cut).users[self._periods.sessions]

    def _table_of(self, rows: Sequences, cut: int) -> pa.Table:
        rows = _among(rows, self._users[cut])
        period = self._period(rows, cut)
        lengths, times = period.before, np.full(len(rows), cut * DAY)
        places = np.arange(len(rows.items)) - rows.offsets[:-1].repeat(rows.lengths)
        if self._periods.sessions:
            last_targets = places[period.wanted][rows.count(period.wanted).cumsum() - 1]
            lengths = 1 + self._draw(rows.users, "session") % last_targets
            times = rows.times[rows.offsets[:-1] + lengths - 1]
        targets = rows.where(period.wanted & (places >= lengths.repeat(rows.lengths))).distinct()
        table = rows.first(lengths).to_arrow().append_column("targets", targets.to_arrow()["items"])
        table = table.append_column("target_time", pa.array(times))
        return table.append_column("cut", pa.array(np.full(len(rows), cut * DAY)))

    def _too_few(self, problem: str) -> InputError:
        validation, test = (as_date(self._periods.cuts(part)[0]) for part in HELD_OUT)
        return InputError(
            f"{problem} (validation starts on {validation} and the test on {test}). Change "
            "recommend.horizon_days, split.validation_days or split.test_days, or set "
            "split.kind=leave_one_out."
        )
