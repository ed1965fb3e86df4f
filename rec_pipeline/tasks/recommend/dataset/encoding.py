"""From ids in source order to indices in user order. DuckDB does this out of core."""

import glob
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Literal

import duckdb
import numpy as np
import pyarrow as pa

from rec_pipeline.data.database import explain, open_database
from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.storage import files

_CHUNK_EVENTS = 1 << 19
_DOWNLOADS = 8
_OWN_COLUMNS = ("user_id", "item_id", "time", "position", "titles")
_ORDERING = "purchas|order|buy|bought|transaction|sale|pay|paid"
"""In the names of the event types that are orders."""
_MAX_LABELS = 100
_MAX_LABEL_LENGTH = 100


class Encoder:
    """Gives ids their indices, and then the events of each user in order.

    Equal times are ordered by position in the source or, with `hash_ties`, by a hash of the ids. Then the
    order of the source plays no part, and a network cannot learn from how a basket's lines were sorted.
    """

    def __init__(self, database: duckdb.DuckDBPyConnection, hash_ties: bool) -> None:
        self._database, self._hash_ties = database, hash_ties
        events = database.view("events")
        self._columns = events.columns
        types = zip(events.columns, map(str, events.types), strict=True)
        self._extras = {
            name: kind for name, kind in sorted(types) if name not in _OWN_COLUMNS and self._has_values(name)
        }
        """The SQL types of the events' further columns, which become `Sequences.columns`."""
        self.labels = {name: self._labels(name) for name, kind in self._extras.items() if kind == "VARCHAR"}
        """For each column of text, the values that its numbers stand for."""
        for name, labels in self.labels.items():
            database.execute(f'SET VARIABLE "labels_{name}" = ?', [labels])

    def index(self, side: Literal["user", "item"]) -> int:
        """Numbers the ids by first appearance in time. Returns how many there are.

        Guests' items count with `hash_ties`, which is for a split by time. No other reads guests' events.
        """
        if self._hash_ties:  # MD5, because DuckDB's own hash may change from one version to the next.
            earliest, id_hash = "min(time)", f"('0x' || left(md5({side}_id), 8))::UINTEGER"
        else:
            earliest, id_hash = f"min(time::HUGEINT * {1 << 63} + position)", "0::UINTEGER"
        order = f"earliest, {side}_hash, {side}_id" if self._hash_ties else "earliest"
        self._database.execute(f"""
            CREATE TABLE {side}s AS
            SELECT {side}_id, {side}_hash, (row_number() OVER (ORDER BY {order}) - 1)::INTEGER AS {side}_index
            FROM (
                SELECT {side}_id, {id_hash} AS {side}_hash, {earliest} AS earliest
                FROM {"everyones" if side == "item" and self._hash_ties else "events"} GROUP BY {side}_id
            )
        """)
        return len(self._database.table(f"{side}s"))

    def ids(self, side: Literal["user", "item"]) -> pa.Array:
        """The ids of an indexed side, in the order of their indices."""
        query = f"SELECT {side}_id FROM {side}s ORDER BY {side}_index"
        ids = self._database.sql(query).to_arrow_table().column(0)
        return ids.cast(pa.large_string()).combine_chunks()  # Chunk borders would show in a file's bytes.

    def titles(self) -> pa.Table | None:
        """`item_id` and `title`: each item's commonest in the log, and of those the latest."""
        if "titles" not in self._columns:
            return None
        query = """
            SELECT item_id, first(titles ORDER BY rows DESC, latest DESC, titles) AS title
            FROM (
                SELECT item_id, titles, count(*) AS rows, max(time) AS latest FROM everyones
                WHERE titles IS NOT NULL GROUP BY ALL
            )
            GROUP BY item_id ORDER BY item_id
        """
        return self._database.sql(query).to_arrow_table().combine_chunks()

    def extent(self) -> tuple[int, int]:
        """The number of events and the time of the last."""
        [(count, last)] = self._database.execute("SELECT count(*), max(time) FROM events").fetchall()
        return count, last

    def sequences(self, since: int | None) -> Iterator[Sequences]:
        """The events from the time `since` on, in chunks of whole users. Both sides must be indexed.

        Users come in the order of a hash, so that any run of them is a fair sample of old and new ones.
        The hash is a multiplication by an odd number modulo 2³², which no two indices share.
        """
        ties = ["position"]
        if self._hash_ties:
            moment = _mixed("xor(user_hash, xor(time, time >> 32) & 4294967295)")
            basket_order = _mixed(_mixed(f"xor({moment}, item_hash)"))
            ties = [f"{basket_order}::UINTEGER", "item_index", *(f'"{name}"' for name in self._extras)]
        return self._rows(f"""
            SELECT {", ".join(["user_index", "item_index", "time", *map(self._filled, self._extras)])}
            FROM events JOIN users USING (user_id) JOIN items USING (item_id)
            WHERE {"true" if since is None else f"time >= {since}"}
            ORDER BY (user_index::BIGINT * 2654435761 & 4294967295)::UINTEGER, time, {", ".join(ties)}
        """)

    def guests(self, since: int | None) -> Iterator[Sequences]:
        """Guests' orders likewise. A row is an order id, or else an instant, numbered down from -1 by time.

        Their other types of event are left out, since one crawler's views would count as a crowd's.
        """
        orders, types = (name if name in self._columns else "NULL" for name in ("orders", "types"))
        basket = f"coalesce({orders}, time)"
        return self._rows(f"""
            SELECT -dense_rank() OVER (ORDER BY begun, {basket})::INTEGER AS user_index,
                {", ".join(["time", "item_index", *map(self._filled, self._extras)])}
            FROM (
                SELECT *, min(time) OVER (PARTITION BY {basket}) AS begun FROM everyones
                WHERE user_id IS NULL AND {"true" if since is None else f"time >= {since}"}
                    AND ({orders} IS NOT NULL OR coalesce(regexp_matches({types}, '{_ORDERING}'), true))
            ) JOIN items USING (item_id)
            ORDER BY ALL
        """)

    def _rows(self, query: str) -> Iterator[Sequences]:
        try:
            yield from _whole_users(self._database.sql(query).to_arrow_reader(_CHUNK_EVENTS))
        except (OSError, pa.ArrowException) as error:  # Arrow's reader passes on only the text of a failure.
            raise explain(error) from None

    def _filled(self, name: str) -> str:
        """SQL for an extra column as numbers. A missing float is NaN, an integer 0, and a label -1."""
        if name in self.labels:
            place = f"""list_position(getvariable('labels_{name}')::VARCHAR[], "{name}")"""
            return f'(coalesce({place}, 0) - 1)::SMALLINT AS "{name}"'
        kind = self._extras[name]
        missing = "'NaN'" if kind in ("FLOAT", "DOUBLE") else "0"
        return f'coalesce("{name}", {missing}::{kind}) AS "{name}"'

    def _has_values(self, name: str) -> bool:
        """A column that only later events or excluded users have must leave no trace in the dataset."""
        return bool(self._database.sql(f'SELECT 1 FROM events WHERE "{name}" IS NOT NULL LIMIT 1').fetchall())

    def _labels(self, name: str) -> list[str]:
        """The first values to appear, by time and then by name, so that later events only append."""
        query = f"""
            SELECT "{name}" FROM events WHERE length("{name}") <= {_MAX_LABEL_LENGTH}
            GROUP BY ALL ORDER BY min(time), "{name}" LIMIT {_MAX_LABELS}
        """
        return [label for (label,) in self._database.sql(query).fetchall()]


def _mixed(bits: str) -> str:
    """SQL for one round of a hash of 32 bits. The factor is small because DuckDB refuses an overflow."""
    return f"(xor({bits}, {bits} >> 16) * 73244475 & 4294967295)"


def basket_order(user_ids: pa.Array, item_ids: pa.Array, times: np.ndarray) -> np.ndarray:
    """The key by which `Encoder.sequences` orders events of equal time with `hash_ties`."""

    def hashed(ids: pa.Array) -> np.ndarray:
        encoded = ids.dictionary_encode()
        digests = (hashlib.md5(one.encode(), usedforsecurity=False) for one in encoded.dictionary.to_pylist())
        return np.array([int(one.hexdigest()[:8], 16) for one in digests], np.int64)[
            encoded.indices.to_numpy()
        ]

    def mixed(bits: np.ndarray) -> np.ndarray:
        return (bits ^ bits >> 16) * 73244475 & 4294967295

    return mixed(mixed(mixed(hashed(user_ids) ^ (times ^ times >> 32) & 4294967295) ^ hashed(item_ids)))


@contextmanager
def open_encoder(
    parts: list[str],
    end: int | None,
    excluded: list[str],
    memory_limit: int,
    scratch: Path,
    local_copy: Callable[[str], AbstractContextManager[Path]] = files.local_copy,
    hash_ties: bool = False,
) -> Iterator[Encoder]:
    """An encoder of the events in `parts` that come before the time `end`, less those of `excluded` users."""
    with ExitStack() as stack:
        paths = list(prefetched(lambda uri: stack.enter_context(local_copy(uri)), parts, _DOWNLOADS))
        with open_database(memory_limit, scratch) as database:
            _declare_events(database, paths, end, excluded)
            yield Encoder(database, hash_ties)


def _declare_events(
    database: duckdb.DuckDBPyConnection, paths: list[Path], end: int | None, excluded: list[str]
) -> None:
    database.execute("SET VARIABLE paths = ?", [[glob.escape(str(path)) for path in paths]])
    conditions = ["true" if end is None else f"time < {end}"]
    if excluded:
        database.register("excluded", pa.table({"id": excluded}))
        conditions.append("NOT EXISTS (FROM excluded WHERE id = user_id)")
    database.execute(f"""
        CREATE VIEW everyones AS
        SELECT *, (file_index::BIGINT << 40) + file_row_number AS position
        FROM read_parquet(getvariable('paths'), hive_partitioning = false, union_by_name = true)
        WHERE {" AND ".join(conditions)};

        CREATE VIEW events AS FROM everyones WHERE user_id IS NOT NULL
    """)


def _whole_users(batches: Iterable[pa.RecordBatch]) -> Iterator[Sequences]:
    """Groups sorted events by user. A batch's last user waits for the next, where it may go on."""
    waiting: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        batch = pa.concat_batches([*waiting, batch])
        rows = _grouped(batch)
        waiting = [batch[rows.offsets[-2] :]]
        yield rows.slice(0, len(rows) - 1)
    yield from map(_grouped, waiting)


def _grouped(batch: pa.RecordBatch) -> Sequences:
    columns = {name: batch[name].to_numpy() for name in batch.column_names}
    users, items, times = map(columns.pop, ("user_index", "item_index", "time"))
    offsets = np.concatenate([[0], np.flatnonzero(users[1:] != users[:-1]) + 1, [len(users)]])
    return Sequences(users[offsets[:-1]], offsets, items, times, columns)
