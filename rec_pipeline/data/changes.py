"""How the dataset of an earlier model differs from today's: what is gone, and what is now held out."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rec_pipeline.data.building.encoding import open_database
from rec_pipeline.data.building.shard_writer import without_dictionaries
from rec_pipeline.data.hashing import hash_rows, hash_texts, mix
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.records.dataset import scan_whole
from rec_pipeline.data.records.reader import PARTS
from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet

_STRAGGLERS = 0.1
"""Events that age out may leave this share behind: those that arrived late, in newer files."""
_ROWS = pa.schema({"time": pa.int64(), "hash": pa.uint64(), "sign": pa.int8()})

Events = Iterator[tuple[np.ndarray, np.ndarray]]
"""Batches of times and hashes."""


def count_withdrawn(earlier: Artifact, later: Artifact, memory_limit: int) -> int:
    """How many of `earlier`'s events `later` lacks; 0 if those are merely the oldest, which have aged out.

    A corrected event is one withdrawn and one added. The order of events and their files play no part.
    """
    pair = _sequence_events if later.names("histories/") else _record_events
    batches = (
        pa.record_batch([times, hashes, np.full(len(times), sign, np.int8)], schema=_ROWS)
        for sign, events in zip((1, -1), pair(earlier, later), strict=True)
        for times, hashes in events
    )
    with files.scratch_folder() as scratch, open_database(memory_limit, scratch) as database:
        database.execute("CREATE TABLE rows (time BIGINT, hash UBIGINT, sign TINYINT)")
        for batch in batches:
            database.from_arrow(batch).insert_into("rows")
        # Most days are unchanged, which a sum shows far more cheaply than grouping their events.
        [(missing, older)] = database.execute(f"""
            WITH changed AS (
                SELECT time // {DAY} FROM rows GROUP BY ALL
                HAVING sum(sign * hash::HUGEINT) <> 0 AND max(sign) = 1
            ), surplus AS MATERIALIZED (
                SELECT time, sum(sign) AS n FROM rows WHERE time // {DAY} IN (FROM changed)
                GROUP BY time, hash HAVING n <> 0
            ), gone AS (SELECT coalesce(sum(n), 0) AS n, max(time) AS last FROM surplus WHERE n > 0)
            SELECT gone.n,
                (SELECT count(*) FROM rows WHERE sign = -1 AND time < last)
                - (SELECT coalesce(sum(n), 0) FROM surplus WHERE n < 0 AND time = last)
            FROM gone
        """).fetchall()
    return missing if older > _STRAGGLERS * missing else 0


def trained_targets(earlier: Artifact, later: Artifact, part: str) -> np.ndarray:
    """For each row of a held-out part of `later`, whether its target is in `earlier`'s training part.

    It is if the user had that item there more often than the row's history has. So a repeat purchase is
    a new target, and one whose time has been corrected is not.
    """
    found = []
    for _, table in Shards(later, part).scan():
        rows, targets = Sequences.from_arrow(table), table["target"].to_numpy()
        held = rows.count(rows.items == np.repeat(targets, rows.lengths))
        found.append((rows.users, targets, rows.times[rows.offsets[:-1]], held))
    users, targets, starts, held = map(np.concatenate, zip(*found, strict=True))
    places = numbers_in(_ids(earlier, "user"), _ids(later, "user").take(users))
    items, trained = numbers_in(_ids(earlier, "item"), _ids(later, "item")), np.zeros(len(users), np.int64)
    for _, table in Shards(earlier, "train").scan():
        rows = Sequences.from_arrow(table)
        rows = rows.take(np.flatnonzero(places[rows.users] >= 0))
        own = np.repeat(places[rows.users], rows.lengths)
        same = (items[rows.items] == targets[own]) & (rows.times >= starts[own])  # Older ones have aged out.
        trained[places[rows.users]] = rows.count(same)
    return trained > held


def _ids(dataset: Artifact, side: str) -> pa.ChunkedArray:
    return read_parquet(dataset, f"{side}s.parquet", [f"{side}_id"])[f"{side}_id"]


def _histories(dataset: Artifact) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of each event's user, item and time."""
    for _, table in Shards(dataset, "histories").scan():
        rows = Sequences.from_arrow(table)
        yield np.repeat(rows.users, rows.lengths), rows.items, rows.times


def _sequence_events(earlier: Artifact, later: Artifact) -> tuple[Events, Events]:
    """Leaves out the earlier events of users and items that the core filter has dropped since."""
    rare = [np.zeros(len(_ids(later, side)) + 1, bool) for side in ("user", "item")]
    if later.facts["dropped"]["core_filter"]:
        rare[0][:-1] = rare[1][:-1] = True  # The last entry stands for an id that is gone from the log.
        for users, items, _ in _histories(later):
            rare[0][users] = rare[1][items] = False

    def events(dataset: Artifact) -> Events:
        hashes, left_out = [], []
        for side, own in zip(("user", "item"), rare, strict=True):
            ids = _ids(dataset, side)
            hashes.append(np.concatenate([hash_texts(chunk.cast(pa.string())) for chunk in ids.chunks]))
            left_out.append(own[numbers_in(ids, _ids(later, side))])
        for users, items, times in _histories(dataset):
            keep = ~(left_out[0][users] | left_out[1][items])
            yield times[keep], mix(mix(hashes[0][users] ^ times.view(np.uint64)) ^ hashes[1][items])[keep]

    return events(earlier), events(later)


def _record_events(earlier: Artifact, later: Artifact) -> tuple[Events, Events]:
    """Of impressions or edges, by the columns that both datasets have."""
    ours, theirs = (set(next(scan_whole(dataset, PARTS)).column_names) for dataset in (earlier, later))

    def events(dataset: Artifact) -> Events:
        for table in scan_whole(dataset, PARTS):
            for batch in without_dictionaries(table.select(sorted(ours & theirs))).to_batches():
                yield batch["time"].to_numpy(), hash_rows(batch)

    return events(earlier), events(later)
