"""Scoring lists against a period's events. DuckDB does this out of core.

Each join has a statement of its own, because several in one would all need their memory at once.
"""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.func import ARROW

from rec_pipeline.data.database import open_database
from rec_pipeline.data.sequences import end_of
from rec_pipeline.data.users import UserSet
from rec_pipeline.evaluation.outcomes.facts import (
    TARGETS_OF,
    Difference,
    Figures,
    K,
    Lift,
    Score,
    Targets,
    Terms,
)
from rec_pipeline.evaluation.outcomes.statistics import Sample, difference
from rec_pipeline.storage import files

_TARGETS = {"all": "true", "new": "NOT repeat", "repeats": "bought_before"}
_LIFT = {
    "events": "coalesce(events, 0)",
    "active": "(events IS NOT NULL)::INTEGER",
    "value": "coalesce(value, 0)",
}
_NO_EVENTS = "SELECT NULL::VARCHAR AS types, NULL::FLOAT AS values WHERE false"
"""Like the next, it adds the optional columns to files that lack them."""
_NO_LISTS = "SELECT NULL::BOOLEAN AS holdout WHERE false"


def score_lists(
    events: Sequence[Path],
    lists: Mapping[str, Sequence[Path]],
    terms: Terms,
    excluded: UserSet,
    memory_limit: int,
) -> Figures:
    """`lists` has the Parquet files of each kind, the main one first. The `excluded` users count nowhere."""
    main, *others = lists
    with files.scratch_folder() as scratch, open_database(memory_limit, scratch) as database:
        database.execute("SET preserve_insertion_order = false")
        _declare_exclusions(database, excluded)
        _declare_files(database, "events", events, _NO_EVENTS)
        _find_targets(database, terms)
        for kind, paths in lists.items():
            _declare_files(database, kind, paths, _NO_LISTS)
        database.execute(f"""
            CREATE TABLE listed AS
            SELECT user_id, holdout IS TRUE AS holdout FROM {main} WHERE rank = 1 AND NOT excluded(user_id)
        """)
        not_held_out = "ANTI JOIN (FROM listed WHERE holdout) USING (user_id)"
        kinds = {
            kind: _means(database, f"{_score(database, kind, TARGETS_OF[kind])} {not_held_out}")
            for kind in others
        }
        scores = _score(database, main, terms.targets)
        treated = f"{scores} SEMI JOIN (FROM listed WHERE NOT holdout) USING (user_id)"
        return Figures(
            **dict(_means(database, scores)),
            personalized=_means(database, treated),
            kinds=kinds,
            # Only buyers have a buy-again list, while all held-out users have a list: those are not alike.
            lift=None if main == "buy_again" else _lift(database),
        )


def _declare_exclusions(database: duckdb.DuckDBPyConnection, users: UserSet) -> None:
    if users:
        database.create_function(
            "excluded", lambda ids: pa.array(users.among(ids)), ["VARCHAR"], "BOOLEAN", type=ARROW
        )
    else:
        database.execute("CREATE MACRO excluded(id) AS false")


def _declare_files(database: duckdb.DuckDBPyConnection, name: str, paths: Sequence[Path], blank: str) -> None:
    database.execute(f"SET VARIABLE {name} = ?", [[glob.escape(str(path)) for path in paths]])
    database.execute(f"""
        CREATE VIEW {name} AS
        FROM read_parquet(getvariable('{name}'), hive_partitioning = false, union_by_name = true)
        UNION ALL BY NAME {blank}
    """)


def _find_targets(database: duckdb.DuckDBPyConnection, terms: Terms) -> None:
    """Makes `period`, with each user's items in it, and `targets`, with those of returning users."""
    cut = end_of(terms.as_of)
    database.execute("SET VARIABLE wanted = ?::VARCHAR[]", [terms.target_events])
    is_target = "(getvariable('wanted') IS NULL OR list_contains(getvariable('wanted'), types))"
    database.execute(f"""
        CREATE TABLE period AS
        SELECT user_id, item_id, count(*) AS events, sum("values") AS value FROM events
        WHERE time >= {cut} AND time < {end_of(terms.last_day)} AND NOT excluded(user_id)
            AND {is_target}
        GROUP BY ALL;
        CREATE VIEW past AS SELECT user_id, item_id, types FROM events WHERE time < {cut};
        CREATE TABLE returning_users AS SELECT DISTINCT user_id FROM past SEMI JOIN period USING (user_id);
        CREATE TABLE repeats AS
        SELECT user_id, item_id, true AS had, bool_or({is_target}) AS bought
        FROM past SEMI JOIN period USING (user_id, item_id) GROUP BY user_id, item_id;
        CREATE TABLE visits AS SELECT user_id, item_id FROM period SEMI JOIN returning_users USING (user_id);
        CREATE TABLE targets AS
        SELECT user_id, item_id, had IS TRUE AS repeat, bought IS TRUE AS bought_before
        FROM visits LEFT JOIN repeats USING (user_id, item_id);
    """)


def _score(database: duckdb.DuckDBPyConnection, kind: str, targets: Targets) -> str:
    """Makes a table of each user's metrics, and returns its name."""
    database.execute(f"""
        CREATE OR REPLACE TABLE ranks AS
        SELECT user_id, rank FROM (FROM targets WHERE {_TARGETS[targets]})
        LEFT JOIN (FROM {kind} WHERE rank <= {K}) USING (user_id, item_id);

        CREATE TABLE {kind}_scores AS
        SELECT
            user_id,
            coalesce(sum(1 / log2(rank + 1)), 0)
                / list_sum([1 / log2(n + 2) FOR n IN range(least(count(*), {K}))]) AS ndcg,
            count(rank) / {K} AS precision,
            count(rank) / count(*) AS recall,
            coalesce(1 / min(rank), 0) AS mrr
        FROM ranks GROUP BY user_id
    """)
    return f"{kind}_scores"


def _means(database: duckdb.DuckDBPyConnection, scores: str) -> Score:
    query = f"SELECT count(*), avg(ndcg), var_samp(ndcg), avg(precision), avg(recall), avg(mrr) FROM {scores}"
    users, ndcg, variance, precision, recall, mrr = _row(database.execute(query))
    interval = Sample(users, ndcg, variance).share_interval()
    return Score(users=users, ndcg=ndcg, precision=precision, recall=recall, mrr=mrr, interval=interval)


def _lift(database: duckdb.DuckDBPyConnection) -> Lift | None:
    users = dict(database.execute("SELECT holdout, count(*) FROM listed GROUP BY ALL").fetchall())
    if True not in users:
        return None
    database.execute("""
        CREATE TABLE totals AS
        SELECT user_id, sum(events) AS events, sum(value) AS value FROM period GROUP BY ALL;
        CREATE TABLE activity AS FROM listed LEFT JOIN totals USING (user_id);
    """)

    def compare(figure: str) -> Difference | None:
        query = f"SELECT count(*), avg({figure}), var_samp({figure}) FROM activity WHERE holdout = ?"
        return difference(*(Sample(*_row(database.execute(query, [own]))) for own in (False, True)))

    [(values,)] = database.execute("SELECT count(value) FROM activity").fetchall()
    differences = {name: compare(figure) for name, figure in _LIFT.items() if values or name != "value"}
    return Lift(treated_users=users.get(False, 0), held_out_users=users[True], **differences)


def _row(result: duckdb.DuckDBPyConnection) -> list[Any]:
    """Rounded, because the last digits of a sum depend on the order in which threads add."""
    return [value and round(value, 10) for value in result.fetchall()[0]]
