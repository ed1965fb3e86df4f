"""A count and a hash of the events of each day, however they are cut into files and batches.

A day's hash is the sum of `hash(event) * ODD ** position`, modulo 2**64. So it depends on content and order,
and the hashes of two runs of events give that of both together. It notices change; it is no signature.
"""

from dataclasses import dataclass, field

import numpy as np

from rec_pipeline.data.hashing import ODD
from rec_pipeline.data.sequences import DAY


@dataclass
class DayHashes:
    days: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Days since 1970, UTC, to (events, hash)."""

    def counts(self, until: int | None = None) -> dict[int, int]:
        """Events by day, oldest first, up to and including the day `until`."""
        return {day: count for day, (count, _) in sorted(self.days.items()) if until is None or day <= until}

    def add(self, times: np.ndarray, hashes: np.ndarray) -> None:
        """Appends events, given as their times and the hashes of their rows."""
        if not len(times):
            return
        days = times // DAY
        distance = days - days.min()
        order = np.argsort(distance.astype(np.min_scalar_type(distance.max())), kind="stable")
        days = days[order]
        starts = np.flatnonzero(np.diff(days, prepend=days[0] - 1))
        counts = np.diff(starts, append=len(days))
        powers = np.cumprod(np.full(counts.max(), ODD, np.uint64))
        positions = np.arange(len(days)) - np.repeat(starts, counts)
        sums = np.add.reduceat(hashes[order] * powers[positions], starts)
        runs = zip(counts.tolist(), sums.tolist(), strict=True)
        self.extend(DayHashes(dict(zip(days[starts].tolist(), runs, strict=True))))

    def extend(self, later: "DayHashes") -> None:
        for day, (count, value) in later.days.items():
            before, start = self.days.get(day, (0, 0))
            self.days[day] = (before + count, (start + value * pow(ODD, before, 2**64)) % 2**64)
