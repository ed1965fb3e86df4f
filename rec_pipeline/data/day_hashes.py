"""A count and a hash of the events of each day, however they are cut into files and batches.

A day's hash is the sum of `hash(event) * BASE ** position`, modulo 2**64. So it depends on content and order,
and the hashes of two runs of events give that of both together. It notices change; it is no signature.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

MICROSECONDS_A_DAY = 86_400_000_000
_BASE = 0x9E3779B97F4A7C15
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)


@dataclass
class DayHashes:
    days: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Days since 1970, UTC, to (events, hash)."""

    def add(self, events: pa.RecordBatch) -> None:
        """Appends events with the columns `user_id`, `item_id` and `time`, none of them null."""
        if not len(events):
            return
        times = events["time"].to_numpy()
        hashes = _absorb(_absorb(times.astype(np.uint64), events["user_id"]), events["item_id"])
        hashes = _mix(hashes)
        days = times // MICROSECONDS_A_DAY
        distance = days - days.min()
        order = np.argsort(distance.astype(np.min_scalar_type(distance.max())), kind="stable")
        days = days[order]
        starts = np.flatnonzero(np.diff(days, prepend=days[0] - 1))
        counts = np.diff(starts, append=len(days))
        powers = np.cumprod(np.full(counts.max(), _BASE, np.uint64))
        positions = np.arange(len(days)) - np.repeat(starts, counts)
        sums = np.add.reduceat(hashes[order] * powers[positions], starts)
        runs = zip(counts.tolist(), sums.tolist(), strict=True)
        self.extend(DayHashes(dict(zip(days[starts].tolist(), runs, strict=True))))

    def extend(self, later: "DayHashes") -> None:
        for day, (count, value) in later.days.items():
            before, start = self.days.get(day, (0, 0))
            self.days[day] = (before + count, (start + value * pow(_BASE, before, 2**64)) % 2**64)


def _absorb(hashes: np.ndarray, texts: pa.StringArray) -> np.ndarray:
    """Mixes each text into its row's hash, eight bytes at a time."""
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1, 4 * texts.offset)
    padded = data.to_pybytes() + bytes(8)
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    starts, lengths = offsets[:-1].astype(np.intp), np.diff(offsets)
    hashes = _mix(hashes ^ (lengths.astype(np.uint64) << np.uint64(54)))
    for done in range(0, lengths.max(), 8):
        rows = slice(None) if done < lengths.min() else np.flatnonzero(lengths > done)
        word = words[done:][starts[rows]]
        if done + 8 > lengths.min():
            word &= _LOW_BYTES.take(np.minimum(lengths[rows] - done, 8))
        hashes[rows] = _mix(hashes[rows] ^ word)
    return hashes


def _mix(values: np.ndarray) -> np.ndarray:
    """Spreads every bit over the word, in place."""
    values ^= values >> np.uint64(32)
    values *= np.uint64(_BASE)
    values ^= values >> np.uint64(29)
    return values
