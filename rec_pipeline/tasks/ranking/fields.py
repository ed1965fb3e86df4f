"""The columns that a ranker reads, each brought to one type, from files, frames and requests alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.impressions import ImpressionSettings, Label
from rec_pipeline.data.reading.table import Faults, content, flags, is_list, matches
from rec_pipeline.data.reading.typed import as_categories, as_number, as_vector, lengths_of
from rec_pipeline.data.reading.values import as_numbers, as_text, is_blank
from rec_pipeline.data.users import UserColumns

Kind = Literal["id", "number", "numbers", "category", "categories"]
WEIGHT = "weight"

_TYPES = {
    "id": pa.string(),
    "number": pa.float32(),
    "numbers": pa.large_list(pa.float32()),
    "category": pa.string(),
    "categories": pa.large_list(pa.string()),
}
_TRUE, _FALSE = r"(?i)^\s*(true|t|yes|y)\s*$", r"(?i)^\s*(false|f|no|n)\s*$"

Checked = list[tuple[pa.Array, Faults]]


def key(kind: Kind, column: str) -> str:
    """A field's name among the stored rows. A column that is read in two ways is two fields."""
    return f"{kind}:{column}"


def label_key(label: str) -> str:
    return f"label:{label}"


def field_of(rows: pa.Table, name: str) -> pa.Array:
    """The field's values. They are all null if the rows were stored before the field was declared."""
    if name in rows.column_names:
        return rows[name].combine_chunks()
    return pa.nulls(len(rows), _TYPES[name.partition(":")[0]])


@dataclass(frozen=True)
class Field:
    kind: Kind
    column: str
    setting: str

    @property
    def key(self) -> str:
        return key(self.kind, self.column)


def feature_fields(declared: ImpressionSettings) -> Iterator[Field]:
    yield from (Field("number", column, "impressions.dense") for column in declared.dense)
    for name, category in declared.categorical.items():
        setting = f"impressions.categorical.{name}"
        yield Field("categories" if category.multi else "category", category.column, setting)
        if category.weights:
            yield Field("numbers", category.weights, f"{setting}.weights")
    for name, vector in declared.vectors.items():
        yield Field("category" if vector.model else "numbers", vector.column, f"impressions.vectors.{name}")


def id_fields(declared: ImpressionSettings) -> Iterator[Field]:
    """The id fields, which are written beside the scores."""
    named = {declared.user_column: "user_column", declared.item_column: "item_column"}
    named = {**named, **{column: "id_columns" for column in declared.id_columns if column not in named}}
    return (Field("id", column, f"impressions.{own}") for column, own in named.items() if column)


def user_tables(declared: ImpressionSettings) -> set[str]:
    """The tables, as the settings name them, that have a row for each user."""
    features = declared.categorical.items()
    return {own.table or name for name, own in features if own.column == declared.user_column}


def user_columns(declared: ImpressionSettings) -> UserColumns:
    """The fields that hold user ids: the user's own, and any that share its table, such as an author's."""
    if not (user := declared.user_column):
        return UserColumns()
    tables = user_tables(declared)
    columns = {
        user,
        *(own.column for name, own in declared.categorical.items() if (own.table or name) in tables),
    }
    kinds: tuple[Kind, ...] = ("id", "category", "categories")
    return UserColumns(frozenset(columns | {key(kind, column) for kind in kinds for column in columns}))


def read_fields(
    declared: ImpressionSettings, columns: Mapping[str, pa.Array]
) -> tuple[dict[str, pa.Array], Checked]:
    """The features and ids that `columns` has, by their keys, and the faults of their rows."""
    fields: dict[str, pa.Array] = {}
    checked: Checked = []
    for field in (*feature_fields(declared), *id_fields(declared)):
        if field.column in columns and field.key not in fields:
            raw = columns[field.column]
            values, faults = _convert(field.kind, raw, declared.separator)
            fields[field.key] = values.cast(_TYPES[field.kind], safe=False)
            checked.append(_named(field.column, raw, faults))
    for category in declared.categorical.values():
        values = fields.get(key("categories", category.column))
        if values is not None and (weights := fields.get(key("numbers", category.weights or ""))) is not None:
            uneven = {
                f"not one number for each value of {category.column}": lengths_of(values)
                != lengths_of(weights)
            }
            checked.append(_named(category.weights or "", columns[category.weights or ""], uneven))
    for vector in declared.vectors.values():
        if vector.size and (values := fields.get(key("numbers", vector.column))) is not None:
            odd = {f"not {vector.size} numbers": ~np.isin(lengths_of(values), (0, vector.size))}
            checked.append(_named(vector.column, columns[vector.column], odd))
    return fields, checked


def read_outcomes(
    declared: ImpressionSettings, columns: Mapping[str, pa.Array]
) -> tuple[dict[str, np.ndarray], Checked]:
    """The labels, as booleans, and the examples' weights."""
    fields, checked = {}, []
    for name, label in declared.labels.items():
        fields[label_key(name)], unclear = _label(label, columns[label.column])
        reason = f"neither a number nor true or false (impressions.labels.{name}.positive)"
        checked.append(_named(label.column, columns[label.column], {reason: unclear}))
    if column := declared.weight_column:
        weights = _convert("number", columns[column], "")[0].to_numpy(zero_copy_only=False)
        usable = (weights >= 0) & (weights < 1e30)
        fields[WEIGHT] = np.where(usable, weights, 0).astype(np.float32)
        checked.append(_named(column, columns[column], {"not a weight of 0 or more": ~usable}))
    return fields, checked


def _convert(kind: Kind, values: pa.Array, separator: str) -> tuple[pa.Array, Faults]:
    if kind == "number":
        numbers, faults = as_number(values)
        if any(rows.any() for rows in faults.values()) and not is_list(values.type):
            texts = as_text(values)
            return as_number(
                pc.if_else(matches(texts, _TRUE), "1", pc.if_else(matches(texts, _FALSE), "0", texts))
            )
        return numbers, faults
    if kind == "numbers":
        return as_vector(
            values if is_list(values.type) else pc.replace_substring(as_text(values), separator, "|")
        )
    if kind == "categories":
        lists = as_categories(values, separator)[0]
        return pa.LargeListArray.from_arrays(lists.offsets, as_category(lists.values)), {}
    if is_list(values.type):
        return pa.nulls(len(values), pa.string()), {
            "a list, which needs multi: true": np.ones(len(values), bool)
        }
    texts = as_text(values)
    return pc.if_else(is_blank(texts), None, texts if kind == "id" else as_category(texts)), {}


def as_category(texts: pa.StringArray) -> pa.StringArray:
    """`7.0` is `7` and `True` is `true`: a value must stay the same on its way through pandas or JSON."""
    data = content(texts).to_pybytes()
    if b".0" in data:
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
    if any(word in data for word in (b"True", b"TRUE", b"False", b"FALSE")):
        texts = pc.if_else(matches(texts, "^(True|TRUE|False|FALSE)$"), pc.ascii_lower(texts), texts)
    return texts


def _label(label: Label, values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are positive, and which cannot be read."""
    if is_list(values.type):
        return np.zeros(len(values), bool), np.ones(len(values), bool)
    texts = as_text(values)
    if label.positive:
        wanted = pa.array([value.strip().lower() for value in label.positive])
        positive = flags(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), wanted))
        return positive, np.zeros(len(values), bool)
    numbers, true = as_numbers(texts), matches(texts, _TRUE)
    return true | (numbers > 0), np.isnan(numbers) & ~true & ~matches(texts, _FALSE)


def _named(column: str, raw: pa.Array, faults: Faults) -> tuple[pa.Array, Faults]:
    """Prefixes the faults with the column's name. Values become text only if there is a fault to quote."""
    faults = {f"{column}: {reason}": rows for reason, rows in faults.items() if rows.any()}
    if faults:
        raw = pa.array(map(str, raw.to_pylist()), pa.string()) if is_list(raw.type) else as_text(raw)
    return raw, faults
