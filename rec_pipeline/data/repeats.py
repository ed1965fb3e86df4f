"""Events that an earlier file has already delivered: copies of a file, and exports that overlap.

Equal rows alone prove nothing, since one item can stand twice on an invoice and a file can end between
the two. So files are compared day by day, and rows are dropped only where one file mostly repeats another.
Judging each day by itself also keeps later events from changing the dataset of an earlier date.
"""

import base64
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.day_hashes import DayHashes
from rec_pipeline.data.hashing import hash_rows, key_columns
from rec_pipeline.data.reading.table import flags
from rec_pipeline.data.sequences import DAY
from rec_pipeline.data.summary import Summary, guest_rows
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import fingerprint

Repeats = dict[str, str | None]
"""Of one file, by day number: a packed bit for each of that day's rows, or none if all are repeats."""

_LEAST_SHARE = 0.9
"""Below 1, because a second export of the same hours can hold late or corrected rows."""
_ROWS_AT_ONCE = 1 << 21
_ROW = np.dtype([("time", np.int64), ("key", np.uint64), ("hash", np.uint64)])
"""Rows are compared by `key`, so an export that adds a column or corrects a price still repeats them."""
_GUEST_BIT = 63
"""The bit of `key` that marks a guest's event."""


def find_repeats(
    summaries: Mapping[str, Summary],
    read: Callable[[str], Iterable[pa.RecordBatch]],
    known_clean: Callable[[], Container[str]] = set,
) -> tuple[dict[str, Repeats], list[str]]:
    """Takes the repeats out of the files' `summaries`, which are in source order and keyed as `read` needs.

    Returns each file's repeats, and a key for each day that was compared row by row and had none.
    A later call skips the days that are `known_clean`.
    """
    repeats: dict[str, Repeats] = {name: {} for name in summaries}
    shared: dict[int, list[str]] = defaultdict(list)
    equal: dict[tuple[int, tuple[int, int]], list[Summary]] = defaultdict(list)
    for name, summary in summaries.items():
        for day, digest in list(summary.hashes.days.items()):
            if any(_same_kind(summary, earlier) for earlier in equal[day, digest]):
                repeats[name][str(day)] = None
                summary.drop_repeats(day, DayHashes())
            else:
                equal[day, digest].append(summary)
                shared[day].append(name)
    keys = {
        day: fingerprint(day, names)
        for day, names in shared.items()
        if _may_overlap([summaries[name] for name in names])
    }
    clean = known_clean() if keys else ()
    if not (todo := {day: shared[day] for day, key in keys.items() if key not in clean}):
        return repeats, list(keys.values())
    with files.scratch_folder() as scratch:
        wanted = {name for names in todo.values() for name in names}
        for name in filter(wanted.__contains__, summaries):
            _spool(read(name), {day for day in summaries[name].hashes.days if day in todo}, scratch)
        for day, names in todo.items():
            rows, own = np.memmap(scratch / str(day), _ROW, "r"), [summaries[name] for name in names]
            borders = np.cumsum([0, *(summary.hashes.days[day][0] for summary in own)])
            for number, marks in _overlaps(rows, borders, own):
                keys.pop(day, None)
                repeats[names[number]][str(day)] = None if marks.all() else _pack(marks)
                own[number].drop_repeats(day, *_rest(rows[borders[number] :], marks))
    return repeats, list(keys.values())


def without_repeats(batches: Iterable[pa.RecordBatch], repeats: Repeats) -> Iterator[pa.RecordBatch]:
    """`batches` are all of a file's rows, in order."""
    packed = {int(day): zlib.decompress(base64.b64decode(bits)) for day, bits in repeats.items() if bits}
    done: dict[int, int] = defaultdict(int)
    for batch in batches:
        keep = np.ones(len(batch), bool)
        for day, rows in _by_day(batch):
            if day in packed:
                places = done[day] + np.arange(len(rows))
                keep[rows] = np.frombuffer(packed[day], np.uint8)[places // 8] >> places % 8 & 1 == 0
                done[day] += len(rows)
            elif str(day) in repeats:
                keep[rows] = False
        yield batch.filter(keep)


def _pack(marks: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(marks, bitorder="little").tobytes())).decode()


def _same_kind(one: Summary, other: Summary) -> bool:
    """A file of purchases does not repeat one of views, though their users, items and times agree."""
    return not (len(one.types) == len(other.types) == 1 and one.types.keys() != other.types.keys())


def _may_overlap(summaries: Sequence[Summary]) -> bool:
    """Whether the files' time ranges overlap. Untimed files never do: their rows may rightly recur."""
    spans = sorted((one.first, one.last) for one in summaries if one.first and one.last)
    if spans and len(summaries) > 1 and any(one.guest_days for one in summaries):
        return True  # Guests' events can lie outside the ranges.
    return any(start <= end for (_, end), (start, _) in pairwise(spans))


def _by_day(batch: pa.RecordBatch) -> Iterator[tuple[int, np.ndarray]]:
    """Each day with the numbers of its rows, in order."""
    days = batch["time"].to_numpy() // DAY
    order = np.argsort(days, kind="stable")
    for rows in filter(len, np.split(order, np.flatnonzero(np.diff(days[order])) + 1)):
        yield int(days[rows[0]]), rows


def _spool(batches: Iterable[pa.RecordBatch], days: set[int], scratch: Path) -> None:
    """Appends the time and hashes of each row of those days to a file for its day."""
    for batch in batches:
        if not (wanted := [(day, numbers) for day, numbers in _by_day(batch) if day in days]):
            continue
        times, hashes = batch["time"].to_numpy(), hash_rows(batch).view(np.int64)
        keys = hashes if (own := key_columns(batch)) is batch else hash_rows(own).view(np.int64)
        keys = keys & (2**_GUEST_BIT - 1) | guest_rows(batch).astype(np.int64) << _GUEST_BIT
        for day, numbers in wanted:
            with (scratch / str(day)).open("ab") as file:
                file.write(np.column_stack([times[numbers], keys[numbers], hashes[numbers]]).tobytes())


def _overlaps(
    rows: np.ndarray, borders: np.ndarray, summaries: Sequence[Summary]
) -> Iterator[tuple[int, np.ndarray]]:
    """Each file that overlaps earlier ones on this day, with a mark on each of its rows that they hold."""
    origins, again = _match(rows["key"], borders)
    times, hashes = (np.split(rows[name], borders[1:-1]) for name in ("time", "key"))
    for number, own in enumerate(np.split(origins, borders[1:-1])):
        matched, marks = own >= 0, np.zeros(len(own), bool)
        # Rows that are common within a file, as impressions with few features are, match by chance.
        common = 2 * again[borders[number] : borders[number + 1]].sum() > matched.sum()
        for earlier in np.unique(own[matched]).tolist():
            if not _same_kind(summaries[number], summaries[earlier]):
                continue
            equal = len(own) == len(times[earlier]) == (own == earlier).sum()
            if equal or (not common and _mostly_repeats(times[number], times[earlier], matched)):
                marks |= own == earlier
            elif not common:
                marks[: _seam(hashes[number], hashes[earlier])] = True
        if marks.any():
            yield number, marks


def _mostly_repeats(ours: np.ndarray, theirs: np.ndarray, matched: np.ndarray) -> bool:
    """Whether, in the time that two files both cover, nearly all of one's rows are `matched`."""
    start, end = max(ours.min(), theirs.min()), min(ours.max(), theirs.max())
    inside = (ours >= start) & (ours <= end)
    fewer = min(inside.sum(), ((theirs >= start) & (theirs <= end)).sum())
    if start == end:  # Where one file ends and the next begins, equal rows may be two lines of an invoice.
        fewer = min(len(ours), len(theirs))
    return bool((matched & inside).sum() >= _LEAST_SHARE * fewer)


def _seam(ours: np.ndarray, theirs: np.ndarray) -> int:
    """The length of a prefix of `ours` that ends `theirs`; 0 unless it has two distinct rows."""
    for start in np.flatnonzero(theirs == ours[0]):
        if np.array_equal(end := theirs[start:], ours[: len(end)]) and (end != end[0]).any():
            return len(end)
    return 0


def _match(hashes: np.ndarray, borders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row the first earlier file that holds it, or -1; and whether it also recurs in its own.

    A file's n-th copy of a row matches only another's n-th.
    """
    origins, again = np.full(len(hashes), -1, np.int32), np.zeros(len(hashes), bool)
    starts = range(0, len(hashes), _ROWS_AT_ONCE)
    for bucket in range(len(starts)):
        rows = np.concatenate(
            [np.flatnonzero(hashes[at : at + _ROWS_AT_ONCE] % len(starts) == bucket) + at for at in starts]
        )
        ordered = np.sort(values := hashes[rows])
        if not len(recurring := ordered[1:][ordered[1:] == ordered[:-1]]):
            continue
        rows = rows[flags(pc.is_in(values, pa.array(recurring)))]
        rows = rows[np.argsort(hashes[rows], kind="stable")]
        values = hashes[rows]
        owners = borders.searchsorted(rows, "right") - 1
        copies = np.arange(len(rows)) - _run_starts(values, owners)
        order = np.lexsort((copies, _run_starts(values)))
        rows, values, owners, copies = rows[order], values[order], owners[order], copies[order]
        firsts = owners[_run_starts(values, copies)]
        origins[rows] = np.where(firsts < owners, firsts, -1)
        again[rows] = (firsts < owners) & (copies > 0)
    return origins, again


def _run_starts(*columns: np.ndarray) -> np.ndarray:
    """For each row, the number of the first in its run of equal rows."""
    new = np.append(True, np.any([np.diff(column) != 0 for column in columns], axis=0))
    return np.flatnonzero(new)[new.cumsum() - 1]


def _rest(rows: np.ndarray, marks: np.ndarray) -> tuple[DayHashes, int]:
    """The hashes of the rows without a mark, and how many of those are guests'."""
    rest, guests = DayHashes(), 0
    for start in range(0, len(marks), _ROWS_AT_ONCE):
        kept = rows[start + np.flatnonzero(~marks[start : start + _ROWS_AT_ONCE])]
        rest.add(kept["time"], kept["hash"])
        guests += int(np.count_nonzero(kept["key"] >> _GUEST_BIT))
    return rest, guests
