"""The arguments of `fit`, as the files and overrides that the command would be given."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import PydanticSerializationError, to_jsonable_python

from rec_pipeline.errors import RequestError


def as_overrides(settings: Mapping[str, object]) -> dict[str, str]:
    """`key=value` by key. Text is read as `--set` reads it."""
    if not isinstance(settings, Mapping):
        raise RequestError(f'settings must be a mapping such as {{"train.epochs": 5}}, not {settings!r}.')
    found = {}
    for key, value in settings.items():
        try:
            plain = to_jsonable_python(value, fallback=_plain)
        except (PydanticSerializationError, TypeError):
            raise RequestError(f"{key} cannot be a {type(value).__name__}.") from None
        text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
        found[str(key).strip()] = f"{key}={text}"
    return found


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray | pd.Series | pd.Index):
        return value.tolist()
    return os.fspath(value)  # type: ignore[call-overload]


def write_frame(frame: object, name: str, path: Path) -> None:
    """A pandas frame, or any that speaks Arrow, such as Polars'."""
    if isinstance(frame, pd.DataFrame):
        table = _as_table(frame)
    elif hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pd.Series):
        table = pa.table(frame)
    else:
        raise RequestError(f"{name} must be a DataFrame, not a {type(frame).__name__}.")
    if not table.num_rows:
        raise RequestError(f"{name} is empty.")
    if twice := sorted({one for one in table.column_names if table.column_names.count(one) > 1}):
        raise RequestError(f"{name} has several columns named {', '.join(twice)}.")
    pq.write_table(table, path)


def _as_table(frame: pd.DataFrame) -> pa.Table:
    """An index counts as a column if it has a name or holds times."""
    columns = list(frame.items())
    for level, label in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        is_time = isinstance(values, pd.DatetimeIndex | pd.PeriodIndex)
        label = "timestamp" if label is None and is_time else label
        if label is not None and label not in frame.columns:
            columns.append((label, values.to_series()))
    return pa.table([_as_array(values) for _, values in columns], [str(label) for label, _ in columns])


def _as_array(values: pd.Series) -> pa.Array:
    if isinstance(values.dtype, pd.CategoricalDtype | pd.SparseDtype):
        values = values.astype(object).infer_objects()
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    try:
        array = pa.array(values, from_pandas=True)
        pq.write_table(pa.table({"": array[:0]}), pa.BufferOutputStream())  # Parquet lacks some types.
    except (pa.ArrowException, OverflowError, TypeError):  # Numbers among texts, or objects.
        return pa.array(map(_as_text, values), pa.string())
    return array


def _as_text(value: object) -> str | None:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)
