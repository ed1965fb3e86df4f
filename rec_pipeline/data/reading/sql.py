"""Users' SQL on a table's columns, which DuckDB evaluates without access to files or the network.

Text formats have only text, and ids must stay text. So each mention of a column is typed by its use:
`Quantity` is a number in `Quantity > 0`, and text in `Quantity LIKE '1%'`.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import EventSource
from rec_pipeline.data.reading.columns import named_column
from rec_pipeline.data.reading.dates import NO_TIME
from rec_pipeline.data.reading.lists import elements
from rec_pipeline.data.reading.table import Batch, Table, flags, is_list, matches
from rec_pipeline.data.reading.times import TimeColumn, holds_dates
from rec_pipeline.data.reading.values import NUMBER, as_numbers, as_text, is_blank, is_text
from rec_pipeline.errors import InputError

_SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "memory_limit": "1GiB",
    "threads": 1,
}
_CHANGING = re.compile(
    r"now|today|ago|random|(gen_random_)?uuid(v\d)?|localtime(stamp)?|transaction_timestamp"
    r"|(get_)?current_(local)?(date|time|timestamp)"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")

_Node = dict[str, Any]
"""Of DuckDB's syntax tree."""


class Expression:
    """One value for each row. The lists that are `spread` come with one element a row."""

    def __init__(
        self,
        table: Table,
        sql: str,
        setting: str,
        source: EventSource,
        spread: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self._table, self._setting, self._source, self._spread = table, setting, source, spread
        self.failure = f"the SQL of {setting} fails"
        """The reason for which it rejects a row."""
        self._database = duckdb.connect(config=_SANDBOX)
        self._database.execute("SET TimeZone = ?", [source.timezone]).execute("SET lock_configuration = true")
        self._readers: dict[str, tuple[str, Callable[[pa.Array], pa.Array]]] = {}
        """For each column that DuckDB sees, the table's column and its conversion."""
        self._statement = self._parse(sql)
        (root,) = self._statement["statements"][0]["node"]["select_list"]
        self._find_columns(root)
        for node in _nodes(root):
            self._type_operands(node)
        try:
            self._sql, self.type = self._bind(root)
        except duckdb.Error as error:
            raise self._error(f"cannot be applied to {table.uri}: {_cause(error)}") from None
        if pa.types.is_nested(self.type.value_type if is_list(self.type) else self.type):
            raise self._error(f"gives a {self.type}, where a value or a list of values is needed.")

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._readers.values()))

    def __call__(self, batch: Batch) -> pa.Array:
        """The rows on which it fails get a null, and an entry in `batch.failures`."""
        self._register(batch.columns, len(batch.lines))
        try:
            return self._select(self._sql)[0]
        except duckdb.Error as error:
            cause = _cause(error)
        try:
            values, failed = self._select(f"try({self._sql}), try(({self._sql}) IS NULL) IS NULL")
        except duckdb.Error:
            raise self._error(f"fails on {self._table.uri}: {cause}") from None
        if not any(self.failure in warning for warning in self._table.warnings):
            self._table.warn(f"{self.failure} on some rows. The first: {cause}")
        inputs = [as_text(own) for name in self.inputs if not is_list((own := batch.columns[name]).type)]
        texts = pc.binary_join_element_wise(*inputs or [""], ", ", null_handling="replace")
        batch.failures[self.failure] = pc.if_else(failed, texts, None)
        return values

    def _select(self, columns: str) -> list[pa.Array]:
        found = self._database.sql(f"SELECT {columns} FROM batch").to_arrow_table()
        return [column.combine_chunks() for column in found.columns]

    def _register(self, columns: dict[str, pa.Array], rows: int) -> None:
        seen = {alias: read(columns[name]) for alias, (name, read) in self._readers.items()}
        self._database.register("batch", pa.table(seen or {"row": np.arange(rows)}))

    def _parse(self, sql: str) -> _Node:
        [(text,)] = self._database.execute("SELECT json_serialize_sql(?)", [f"SELECT ({sql}\n)"]).fetchall()
        if (tree := json.loads(text))["error"]:
            raise self._error(f"is not an SQL expression: {tree['error_message']}")
        select, *more = (statement["node"] for statement in tree["statements"])
        is_bare = len(select.get("select_list", ())) == 1 and select["from_table"]["type"] == "EMPTY"
        if more or not is_bare or any(node["class"] in ("SUBQUERY", "STAR") for node in _nodes(select)):
            raise self._error("must be one expression on a row's columns. It cannot query tables or files.")
        return tree

    def _find_columns(self, root: _Node) -> None:
        nodes = list(_nodes(root))
        lambdas = (node["lhs"] for node in nodes if node.get("syntax_type") == "LAMBDA_KEYWORD")
        parameters = {_name(node) for left in lambdas for node in _nodes(left)}
        for node in nodes:
            name = _name(node)
            if name not in self._table.names and _CHANGING.fullmatch(name or node.get("function_name", "")):
                raise self._error(
                    "must give the same result on every day, since each file is converted once. "
                    "For a moving window, set data.lookback_days."
                )
            if name and name not in parameters:
                name = named_column(self._table, name, self._setting)
                self._readers[name], node["column_names"] = (name, _blank_as_null), [name]

    def _type_operands(self, node: _Node) -> None:
        operands = list(_children(node))
        texts = [one for one in operands if self._is_text(_name(one))]
        if not texts:
            return
        literals = [one["literal"] for one in operands if one["class"] == "CONSTANT"]
        strings = [literal["text"] for literal in literals if literal["kind"] == "STRING"]
        compares = node["type"].startswith("COMPARE_")
        orders = compares and bool(re.search("THAN|BETWEEN", node["type"]))
        to_time = node["class"] == "CAST" and re.match("date|time", node["type_expr"]["type_name"].lower())
        if compares and strings:
            kind = "time" if orders and all(map(_DATE.match, strings)) else None
        elif compares and any(literal["kind"] in ("INTEGER", "NUMERIC") for literal in literals):
            kind = "number" if orders else "number or NaN"
        else:
            kind = "content" if orders or to_time or not self._binds(node) else None
        for one in texts if kind else ():
            self._convert(one, self._content(_name(one)) if kind == "content" else kind)

    def _convert(self, mention: _Node, kind: str | None) -> None:
        if kind is None:
            return
        name, alias = _name(mention), f"{_name(mention)} as {kind}"
        readers = {"number": _numbers, "number or NaN": _numbers_or_nan}
        self._readers[alias] = (name, readers.get(kind) or self._times(name))
        mention["column_names"] = [alias]

    def _times(self, name: str) -> Callable[[pa.Array], pa.Array]:
        column = TimeColumn(self._table, name, None, self._source.timestamp_format, self._source.timezone)

        def read(values: pa.Array) -> pa.Array:
            times = column.read(values)[0]
            return pa.array(times, pa.timestamp("us", "UTC"), mask=times == NO_TIME)

        if not read(self._sample(name)).drop_null():  # The format that is set is another column's.
            column = TimeColumn(self._table, name, None, None, self._source.timezone)
        return read

    def _content(self, name: str) -> str | None:
        values = self._sample(name)
        if 2 * matches(values, NUMBER).sum() >= (~is_blank(values)).sum():
            return "number"
        return "time" if holds_dates(values) else None

    def _sample(self, name: str) -> pa.Array:
        values = self._table.sample(name)
        return elements(values) if self._spread(name) else values

    def _is_text(self, name: str) -> bool:
        return name in self._readers and name in self.inputs and is_text(self._sample(name))

    def _binds(self, node: _Node) -> bool:
        try:
            self._bind(node)
        except duckdb.Error:
            return False
        return True

    def _bind(self, node: _Node) -> tuple[str, pa.DataType]:
        """The node's SQL and type. A WHERE clause admits nothing that looks beyond one row."""
        self._statement["statements"][0]["node"]["select_list"] = [node]
        query = self._database.execute("SELECT json_deserialize_sql(?)", [json.dumps(self._statement)])
        sql = query.fetchall()[0][0].removeprefix("SELECT ")
        self._register({name: self._sample(name)[:0] for name in self.inputs}, 0)
        empty = self._database.sql(f"SELECT {sql} FROM batch WHERE ({sql}) IS NULL").to_arrow_table()
        return sql, empty.schema.types[0]

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._setting} {problem}")


class Where:
    """`data.where`, which may be unset."""

    def __init__(
        self, table: Table, data: DataSettings, spread: Callable[[str], bool] = lambda name: False
    ) -> None:
        self._condition = (
            Expression(table, data.where, "data.where", data.source, spread) if data.where else None
        )
        self.inputs = self._condition.inputs if self._condition else []
        if self._condition and not pa.types.is_boolean(self._condition.type):
            raise InputError(
                f"data.where gives a {self._condition.type} in {table.uri}. "
                "Write a condition, such as Country = 'France'."
            )

    def marks(self, batch: Batch) -> np.ndarray:
        """The rows that meet it, and those on which it fails, which stay in to be rejected."""
        if self._condition is None:
            return np.ones(len(batch.lines), bool)
        wanted = flags(self._condition(batch))
        failed = batch.failures.get(self._condition.failure)
        return wanted if failed is None else wanted | flags(failed.is_valid())


def _children(part: object) -> Iterator[_Node]:
    """The expressions right below a node."""
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from [inner] if isinstance(inner, dict) and "class" in inner else _children(inner)


def _nodes(root: _Node) -> Iterator[_Node]:
    """All expressions in a tree, each after its operands."""
    for child in _children(root):
        yield from _nodes(child)
    if "class" in root:
        yield root


def _name(node: _Node) -> str:
    """Of the column that the node mentions; empty for any other."""
    return ".".join(node.get("column_names", ()))


def _cause(error: duckdb.Error) -> str:
    return str(error).partition("\n")[0]


def _blank_as_null(values: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(values, ""), None, values) if is_text(values) else values


def _numbers(values: pa.Array) -> pa.Array:
    return pa.array(as_numbers(values), from_pandas=True)


def _numbers_or_nan(values: pa.Array) -> pa.Array:
    """So that `StockCode <> 22423` holds for `85123A`."""
    return pa.array(as_numbers(values), mask=is_blank(values))
