"""The fields of JSON objects, named by their path, and the SQL that takes them out as text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.table import MAX_NESTING, Batch, Table, matches, mostly
from rec_pipeline.data.reading.values import as_text, is_blank, is_text

_SEARCHED_COLUMNS = 200
_SAMPLE_CELLS = 1000

# A value as text: strings unescaped, 7.0 as 7, and integers of any size with all their digits.
_AS_TEXT = r"""
CREATE MACRO as_text(value) AS CASE
    WHEN starts_with(value, '"') THEN json_extract_string(value, '$')
    WHEN (value::VARCHAR)[1] IN ('{', '[', 'n', 'N') THEN NULL
    WHEN ends_with(value, '.0') AND strlen(value) <= 17 THEN (value::VARCHAR)[:-3]
    ELSE value::VARCHAR
END
"""


@dataclass(frozen=True)
class FieldPath:
    keys: tuple[str, ...]
    in_list: tuple[str, ...] | None = None
    """If `keys` lead to a list: the keys that go on inside each of its elements."""

    @property
    def name(self) -> str:
        return ".".join(self.keys + (self.in_list or ()))

    @property
    def list_name(self) -> str | None:
        return None if self.in_list is None else ".".join(self.keys)


class FieldReader:
    def __init__(self) -> None:
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False}).execute(_AS_TEXT)

    def read(self, texts: pa.StringArray, paths: Sequence[FieldPath]) -> list[pa.Array]:
        """Whether each text is an object, and then the fields' values."""
        self._database.register("block", pa.table({"line": texts}))
        return [
            column.combine_chunks() for column in self._database.sql(_query(paths)).to_arrow_table().columns
        ]


def find_fields(texts: Iterable[str]) -> Iterator[FieldPath]:
    """Those of each text that is an object."""
    for text in texts:
        try:
            record = json.loads(text, parse_int=str)
        except (ValueError, RecursionError):
            continue
        yield from _leaves(record, FieldPath(())) if isinstance(record, dict) else ()


def holds_objects(values: pa.Array) -> bool:
    """Whether a sample's cells are the text of JSON objects, or of lists of them."""
    return is_text(values) and mostly(
        matches(values.filter(~is_blank(values)), r'^\[?\s*\{\s*("|\}$)|^\[\]$')
    )


def unfold_cells(table: Table) -> None:
    """Adds the fields of the columns that hold JSON as text, as warehouses export what is nested."""
    names = [name for name in table.own_names[:_SEARCHED_COLUMNS] if not table.holds_lists(name)]
    reader = cache(FieldReader)

    def field(name: str, path: FieldPath, batch: Batch) -> pa.Array:
        return reader().read(_as_objects(name, batch.columns[name]), [path])[1]

    for name, values in table.head(names).items():
        texts = (
            _as_objects(name, values[:_SAMPLE_CELLS]).drop_null().to_pylist() if holds_objects(values) else []
        )
        paths = sorted(set(find_fields(texts)), key=lambda path: (path.name, path.in_list is None))
        for path in paths[:_SEARCHED_COLUMNS]:
            if path.name not in table.names:
                table.derive(path.name, [name], partial(field, name, path), path.list_name)
                table.unfolded_names.append(path.name)


def _as_objects(name: str, cells: pa.Array) -> pa.StringArray:
    return pc.binary_join_element_wise(f"{{{json.dumps(name)}:", as_text(cells), "}", "")


def _leaves(value: object, path: FieldPath) -> Iterator[FieldPath]:
    """The paths to plain values. A list inside a list is not followed."""
    if isinstance(value, dict) and len(path.keys) + len(path.in_list or ()) <= MAX_NESTING:
        for key, inner in value.items():
            deeper = (
                FieldPath((*path.keys, key))
                if path.in_list is None
                else FieldPath(path.keys, (*path.in_list, key))
            )
            yield from _leaves(inner, deeper)
    elif not isinstance(value, list):
        yield path
    elif path.in_list is None:
        for element in value:
            yield from _leaves(element, FieldPath(path.keys, ()))


def _pointer(keys: tuple[str, ...]) -> str:
    """An SQL literal with the JSON pointer to a field."""
    pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys) or "$"
    return "'" + pointer.replace("'", "''") + "'"


def _query(paths: Sequence[FieldPath]) -> str:
    """Whether each line of the table `block` is an object, then its values."""
    values = []
    for number, path in enumerate(paths, 1):
        if path.in_list is None:
            values.append(f"as_text(found[{number}])")
        else:
            found = f"found[{number}]"  # Where other records have a list, a single value is a list of one.
            single = f"json_type({found}) NOT IN ('ARRAY', 'NULL')"
            elements = f"(CASE WHEN {single} THEN [{found}] ELSE json_extract({found}, '$[*]') END)"
            values.append(f"[as_text(json_extract(one, {_pointer(path.in_list)})) FOR one IN {elements}]")
    pointers = ", ".join(_pointer(path.keys) for path in paths)
    return f"""
        SELECT found IS NOT NULL, {", ".join(values)} FROM (
            SELECT CASE WHEN starts_with(line, '{{') AND json_valid(line)
                THEN json_extract(line, [{pointers}]) END AS found
            FROM block
        )
    """
