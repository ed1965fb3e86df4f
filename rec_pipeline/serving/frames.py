"""Reading the events that a caller hands over in a pandas frame."""

from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from rec_pipeline.data.reading.values import as_text
from rec_pipeline.errors import RequestError


def as_count(k: object, name: str = "k") -> int:
    if isinstance(k, bool) or not isinstance(k, Integral) or int(k) < 1:
        raise RequestError(f"{name} must be a whole number from 1, not {k!r}.")
    return int(k)


def as_ids(values: Iterable[object], name: str) -> pa.Array:
    """Converts ids to strings. Text is unchanged, and a whole number becomes its digits."""
    if isinstance(values, str | bytes | Integral):
        raise RequestError(f"{name} must be a list of ids, such as [{values!r}].")
    if isinstance(values, pd.DataFrame) or not isinstance(values, Iterable):
        raise RequestError(f"{name} must be a list of ids, not a {type(values).__name__}.")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = values.to_pandas()
    series = values if isinstance(values, pd.Series) else pd.Series(list(values), dtype=object)
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:
        raise RequestError(f"{name} holds lists or mappings, where ids are text or whole numbers.") from None
    if (codes < 0).any():
        raise RequestError(f"{name} is missing in {(codes < 0).sum():,} of {len(codes):,} rows.")
    if distinct.dtype.kind in "iu" or distinct.inferred_type == "string":
        return pa.array(distinct.to_numpy()).cast(pa.string()).take(codes)
    return pa.array([_as_id(value, name) for value in distinct.to_numpy()], pa.string()).take(codes)


def _as_id(value: object, name: str) -> str:
    if isinstance(value, float | np.floating):
        if value.is_integer() and abs(value) < 2 ** (np.finfo(type(value)).nmant + 1):
            return str(int(value))
        raise RequestError(f"{name} holds the float {value}, which cannot be an exact id. Read ids as text.")
    if isinstance(value, bytes | Decimal):
        return as_text(pa.array([value]))[0].as_py()
    if isinstance(value, bool) or not isinstance(value, str | Integral | UUID):
        raise RequestError(f"{name} holds a {type(value).__name__}, where ids are text or whole numbers.")
    return str(value)


def as_microseconds(times: pd.Series, name: str = "timestamp") -> np.ndarray:
    """Converts datetimes or Unix seconds, also given as text. A datetime without a zone is UTC."""
    if times.isna().any():
        raise RequestError(f"{name} is missing in {times.isna().sum():,} of {len(times):,} rows.")
    if isinstance(times.dtype, pd.CategoricalDtype):
        times = times.astype(times.dtype.categories.dtype)
    try:
        if not pd.api.types.is_datetime64_any_dtype(times):
            seconds = pd.to_numeric(times, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
            if (np.abs(seconds) * 1e6 < 2**63).all():
                return np.round(seconds * 1e6).astype(np.int64)
            if pd.api.types.is_numeric_dtype(times):
                raise ValueError("the numbers are too large for seconds")
        return pd.to_datetime(times, utc=True, format="ISO8601").dt.as_unit("us").astype("int64").to_numpy()
    except (ValueError, TypeError) as error:
        cause = str(error).partition(". You might")[0]
        raise RequestError(f"{name} must hold datetimes or Unix seconds: {cause}.") from None
