"""How the dataset of an earlier model differs from today's: which events are gone."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rec_pipeline.data.database import open_database
from rec_pipeline.data.sequences import DAY
from rec_pipeline.storage import files

_STRAGGLERS = 0.1
"""Events that age out may leave this share behind: those that arrived late, in newer files."""
_ROWS = pa.schema({"time": pa.int64(), "hash": pa.uint64(), "sign": pa.int8()})

HashedEvents = Iterator[tuple[np.ndarray, np.ndarray]]
"""Batches of times and hashes."""


def count_withdrawn(earlier: HashedEvents, later: HashedEvents, memory_limit: int) -> int:
    """How many of `earlier`'s events `later` lacks; 0 if those are merely the oldest, which have aged out.

    A corrected event is one withdrawn and one added. The order of events and their files play no part.
    """
    batches = (
        pa.record_batch([times, hashes, np.full(len(times), sign, np.int8)], schema=_ROWS)
        for sign, events in zip((1, -1), (earlier, later), strict=True)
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
