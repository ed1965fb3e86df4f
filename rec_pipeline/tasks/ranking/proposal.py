"""Proposes `impressions` settings for `init`, from the first rows of the first file."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.config.project import Project
from rec_pipeline.data.reading.columns import SchemaError, describe_columns, named_column, plain
from rec_pipeline.data.reading.table import Table, is_list, matches
from rec_pipeline.data.reading.typed import as_number, as_vector, lengths_of
from rec_pipeline.data.reading.values import as_text
from rec_pipeline.data.records.proposal import LABEL, first_table, propose_split
from rec_pipeline.data.roles import ITEM, USER
from rec_pipeline.data.time_columns import find_time

CRITEO = ("label", *(f"I{number}" for number in range(1, 14)), *(f"C{number}" for number in range(1, 27)))
_WEIGHT = re.compile("(sample|example|instance)weight")
_ROW_ID = re.compile(r"(row|request|impression|event|session|page)?(id|index|uuid)|unnamed\d*")
_CODED = re.compile(r"(?i:.*[\W_](id|code|key|type|zip)|C\d+)|.*[a-z](Id|ID)")
_BINARY = r"(?i)^\s*(0|1|0\.0|1\.0|-1|true|false|t|f|yes|no|y|n)\s*$"
_FEWEST_TO_BE_AN_ID = 100


def propose_impressions(project: Project) -> Project:
    """Proposes labels and features, each only if the project declares none."""
    with first_table(project.data) as table:
        if not table.named and len(table.own_names) == len(CRITEO):
            source = project.data.source.model_copy(update={"names": CRITEO, "header": False})
            project = project.model_copy(update={"data": project.data.model_copy(update={"source": source})})
    project = propose_split(project)
    with first_table(project.data) as table:
        declared = _declare(table, project)
    return project.model_copy(update={"impressions": ImpressionSettings.model_validate(declared)})


def _declare(table: Table, project: Project) -> dict[str, Any]:
    given, names = project.impressions, [name for name in table.names if name.strip()]
    samples = next((batch.columns for batch in table.batches(names) if len(batch.lines)), {}) if names else {}
    declared = given.model_dump(exclude_defaults=True)
    if not given.labels:
        declared["labels"] = [name for name, own in samples.items() if _is_label(name, own)]
    if not declared["labels"]:
        raise SchemaError(
            f"No column of {table.uri} looks like a label. {describe_columns(table)} "
            "Name them with --set impressions.labels=A,B."
        )
    for setting, role in (("user_column", USER), ("item_column", ITEM)):
        declared.setdefault(
            setting, next((own for own in role.candidates(table) if not table.holds_lists(own)), None)
        )
    declared.setdefault("weight_column", next((own for own in names if _WEIGHT.fullmatch(plain(own))), None))
    if given.feature_columns:
        return declared
    taken = [
        *([own.column for own in given.labels.values()] or declared["labels"]),
        declared["weight_column"],
    ]
    taken = [named_column(table, name, "impressions") for name in (*taken, *given.id_columns) if name]
    if project.split.kind == "time":
        taken += find_time(table, project.data.source, "")
    declared |= {"id_columns": list(given.id_columns), "dense": [], "categorical": {}, "vectors": {}}
    for name, values in samples.items():
        if name in (declared["user_column"], declared["item_column"]):
            declared["categorical"][name] = {}
        elif table.named and name == "1":  # A first column without a name, as pandas writes its index.
            declared["id_columns"] += [] if name in taken else [name]
        elif name not in taken:
            section, options = _use_of(name, values, given.separator)
            declared[section] = (
                [*declared[section], name] if options is None else declared[section] | {name: options}
            )
    return declared


def _is_label(name: str, values: pa.Array) -> bool:
    named = LABEL.fullmatch(plain(name)) and not is_list(values.type)
    return bool(named and matches(as_text(values), _BINARY).mean() > 0.9)


def _use_of(name: str, values: pa.Array, separator: str) -> tuple[str, dict[str, Any] | None]:
    """Guesses a column's section of `impressions`, and its options if that section takes any."""
    if is_list(values.type) or matches(as_text(values), rf"{re.escape(separator)}|^\[.*\]$").any():
        vectors, faults = as_vector(values)
        sizes, numbers = set(lengths_of(vectors).tolist()) - {0}, vectors.flatten().to_numpy()
        if len(sizes) == 1 and not any(rows.any() for rows in faults.values()) and (numbers % 1).any():
            return "vectors", {"size": sizes.pop()}
        return "categorical", {"multi": True}
    if _ROW_ID.fullmatch(plain(name)):
        return "id_columns", None
    no_numbers = sum(int(rows.sum()) for rows in as_number(values)[1].values())
    if not _CODED.fullmatch(name) and no_numbers < 0.01 * len(values):
        return "dense", None
    if len(pc.unique(values)) == len(values) >= _FEWEST_TO_BE_AN_ID:
        return "id_columns", None
    return "categorical", {}
