"""Which events train, and which are held out as targets."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rec_pipeline.config.split import Split
from rec_pipeline.data.sequences import DAY, Sequences, as_date
from rec_pipeline.data.windows import Windows
from rec_pipeline.errors import InputError
from rec_pipeline.tasks.recommend.dataset.spool import Spool

HELD_OUT = ("validation", "test")


@dataclass(frozen=True)
class Division:
    """A chunk of users, each with the numbers of events that come before validation and before the test."""

    rows: Sequences
    before_validation: np.ndarray
    before_test: np.ndarray

    @classmethod
    def of(cls, rows: Sequences, windows: Windows | None) -> "Division":
        """Divides by time or, without windows, by leaving one out."""
        if windows:
            validation, test = windows.validation * DAY, windows.test * DAY
            return cls(rows, rows.count(rows.times < validation), rows.count(rows.times < test))
        held_out = rows.lengths >= 3
        return cls(rows, rows.lengths - 2 * held_out, rows.lengths - held_out)

    def training(self) -> Sequences:
        """The users with an event to predict and one to predict it from."""
        return self.rows.first(np.where(self.before_validation >= 2, self.before_validation, 0)).occupied()

    def candidates(self, part: str, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row the events `start:stop` that can be its target: they follow one on a `known` item."""
        rows = self.rows
        on_known = np.append(np.flatnonzero(known[rows.items]), len(rows.items))
        first_known = on_known[on_known.searchsorted(rows.offsets[:-1])] - rows.offsets[:-1]
        if part == "validation":
            return np.maximum(self.before_validation, first_known + 1), self.before_test
        return np.maximum(self.before_test, first_known + 1), rows.lengths


class Splitter:
    """Scans the whole log once, and can then split any chunk of it."""

    def __init__(self, spool: Spool, split: Split, windows: Windows | None) -> None:
        self._split = split
        self._windows = windows
        self.train_events = np.zeros(spool.item_rows, dtype=np.int64)
        """For each item. The model knows those that have any."""
        for items in spool.map(lambda rows: self.divide(rows).training().items):
            np.add.at(self.train_events, items, 1)
        self._known = self.train_events > 0
        if not self._known.any():
            raise self._too_few(
                "No user has the 2 events that training needs", "before the validation window"
            )
        self.users: dict[str, np.ndarray] = self._sample_users(spool)
        """The sorted indices of the users that each held-out part takes."""

    def divide(self, rows: Sequences) -> Division:
        return Division.of(rows, self._windows)

    def held_out(self, division: Division, part: str) -> pa.Table:
        """The chunk's rows of a held-out part: each a history, with its `target` and `target_time`."""
        users, sample = division.rows.users, self.users[part]
        chosen = np.flatnonzero(sample.take(sample.searchsorted(users), mode="clip") == users)
        start, stop = (bound[chosen] for bound in division.candidates(part, self._known))
        rows = division.rows.take(chosen)
        lengths = start + self._draw(rows.users, part, "target") % (stop - start)
        targets = rows.offsets[:-1] + lengths
        table = rows.first(lengths).to_arrow()
        table = table.append_column("target", pa.array(rows.items[targets]))
        return table.append_column("target_time", pa.array(rows.times[targets]))

    def _sample_users(self, spool: Spool) -> dict[str, np.ndarray]:
        found: dict[str, list[np.ndarray]] = {part: [] for part in HELD_OUT}
        for division in spool.map(self.divide):
            for part in HELD_OUT:
                start, stop = division.candidates(part, self._known)
                found[part].append(division.rows.users[start < stop])
        sample = {}
        limits = {"validation": self._split.max_validation_users, "test": self._split.max_test_users}
        for part, most in limits.items():
            users = np.concatenate(found[part])
            if not len(users):
                raise self._too_few(
                    f"No user has a {part} event that follows one on an item seen in training",
                    f"in the {part} window",
                )
            sample[part] = np.sort(users[np.argsort(self._draw(users, part, "user"), kind="stable")[:most]])
        return sample

    def _draw(self, users: np.ndarray, part: str, purpose: str) -> np.ndarray:
        """A random 63-bit number for each user, which no other user and no chunk boundary affects."""
        seed = np.random.SeedSequence([self._split.seed, *f"{part} {purpose}".encode()])
        bits = users.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + seed.generate_state(1, np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's mixing.
            bits = (bits ^ bits >> shift) * np.uint64(factor)
        return ((bits ^ bits >> 31) >> 1).astype(np.int64)

    def _too_few(self, problem: str, where: str) -> InputError:
        if not self._windows:
            return InputError(
                f"{problem}. With split.kind=leave_one_out a user needs 4 events to be trained on and held "
                "out. Check that the user column holds the users, and that data.lookback_days is long enough."
            )
        validation, test = as_date(self._windows.validation), as_date(self._windows.test)
        return InputError(
            f"{problem} {where} (validation starts on {validation} and the test on {test}). "
            "Change split.validation_days and split.test_days, or set split.kind=leave_one_out."
        )
