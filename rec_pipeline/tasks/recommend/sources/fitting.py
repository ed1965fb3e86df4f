"""Fitting the counted sources up to a cut. DuckDB holds the log, and spills it to the disk."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import duckdb
import numpy as np
import pyarrow as pa

from rec_pipeline.data.hashing import mix
from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.tasks.recommend.sources.counted import Arrays, Cut, Past
from rec_pipeline.tasks.recommend.sources.registry import source_class
from rec_pipeline.tasks.recommend.sources.terms import Terms


def load_events(
    database: duckdb.DuckDBPyConnection, histories: Iterable[Sequences], target_types: Collection[int] | None
) -> None:
    """Makes the table `events`. Without `target_types`, events of all types are targets."""
    database.execute("""
        CREATE TABLE events (
            user INTEGER, item INTEGER, time BIGINT, tie UINTEGER, is_target BOOL, value FLOAT, orders BIGINT,
            type SMALLINT
        )
    """)
    for rows in histories:
        users, columns = rows.users.repeat(rows.lengths), rows.columns
        tie = mix(mix(users.astype(np.uint64) << np.uint64(32) | rows.items.astype(np.uint64)))
        orders = columns.get("orders", np.zeros(len(users), np.int64))
        events = {
            "user": users,
            "item": rows.items,
            "time": rows.times,
            "tie": tie.astype(np.uint32),
            "is_target": rows.is_of_type(target_types),
            "value": columns.get("values", np.full(len(users), np.nan, np.float32)),
            "orders": pa.array(orders, mask=orders == 0),
            "type": columns.get("types", np.full(len(users), -1, np.int16)),
        }
        database.from_arrow(pa.table(events)).insert_into("events")


@contextmanager
def own_schema(database: duckdb.DuckDBPyConnection, time: int) -> Iterator[duckdb.DuckDBPyConnection]:
    """A cursor that sees `events`, and whose own tables no other cut sees."""
    with database.cursor() as cursor:
        cursor.execute(f"""CREATE SCHEMA "{time}"; SET search_path = '"{time}",main'""")
        cursor.execute("SET enable_progress_bar = false")
        yield cursor
        cursor.execute(f'DROP SCHEMA "{time}" CASCADE')


def number_items(database: duckdb.DuckDBPyConnection, time: int) -> np.ndarray:
    """The items with an event before that time. Their places in it are their numbers in `fit_sources`."""
    database.execute(f"""
        CREATE OR REPLACE TABLE numbers AS
        SELECT item, (row_number() OVER (ORDER BY item) - 1)::INTEGER AS number
        FROM (SELECT DISTINCT item FROM events WHERE time < {time})
    """)
    return database.sql("SELECT item FROM numbers ORDER BY item").to_arrow_table()["item"].to_numpy()


def count_types(database: duckdb.DuckDBPyConnection, time: int) -> int:
    """How many types of event have appeared by that time. They are numbered by first appearance."""
    [(last,)] = database.sql(f"SELECT coalesce(max(type), -1) FROM events WHERE time < {time}").fetchall()
    return last + 1


def fit_sources(
    database: duckdb.DuckDBPyConnection, cut: Cut, names: Iterable[str], terms: Terms | None
) -> dict[str, Arrays]:
    """The sources see `past` and `had`, and so no event from the cut on."""
    database.execute(f"""
        CREATE OR REPLACE VIEW past AS
        SELECT events.* REPLACE (number AS item) FROM events JOIN numbers USING (item)
        WHERE time < {cut.time};

        CREATE OR REPLACE TABLE had AS
        SELECT user, item, min(first) AS first, max(time) AS last, count(*) AS days, min(tie) AS tie,
            sum(events)::BIGINT AS events, max(target_time) AS last_target,
            arg_min(orders, time) AS first_order
        FROM (
            SELECT user, item, min(time) AS first, max(time) AS time, min(tie) AS tie, count(*) AS events,
                max(time) FILTER (is_target) AS target_time, min(orders) AS orders
            FROM past GROUP BY user, item, time // {DAY}
        )
        GROUP BY user, item
    """)
    return {name: source_class(name).fit(Past(cut, database, terms)) for name in names}
