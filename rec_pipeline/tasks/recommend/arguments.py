"""The arguments of `Recommender`, checked and in the forms that a bundle takes."""

import warnings
from collections.abc import Iterable, Mapping
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from rec_pipeline.config.features import FeatureSettings
from rec_pipeline.config.outputs import RecommendSettings
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.frames import as_ids, as_microseconds
from rec_pipeline.serving.spelling import KnownIds
from rec_pipeline.tasks.recommend.bundle import Bundle, Limits
from rec_pipeline.tasks.recommend.dataset.encoding import basket_order
from rec_pipeline.tasks.recommend.item_columns import as_cells

Time = datetime | float | str
"""A number is Unix seconds."""


def as_histories(
    bundle: Bundle, events: pd.DataFrame, users: Iterable[str | int] | None
) -> tuple[pa.Array, Sequences]:
    """The ids of the `users`, by default all, and their events in the bundle's numbers."""
    user_ids, item_ids, times = _columns(events, bundle.as_of)
    wanted = (user_ids if users is None else as_ids(users, "users")).unique()
    check_items(bundle, item_ids, "item_id")
    if users is not None:
        KnownIds(Vocabulary(user_ids.unique())).refuse_misspelt(wanted, "users")
    rows = numbers_in(user_ids, wanted)
    in_baskets = bundle.has_baskets and "timestamp" in events
    ties = basket_order(user_ids, item_ids, times) if in_baskets else np.zeros_like(times)
    order = np.lexsort((ties, times, rows))[(rows < 0).sum() :]
    histories = Sequences(
        users=np.arange(len(wanted)),
        offsets=rows[order].searchsorted(np.arange(len(wanted) + 1)),
        items=numbers_in(item_ids, bundle.items["item_id"])[order],
        times=times[order],
        columns={name: values[order] for name, values in _extras(events, bundle.event_types).items()},
    )
    return wanted, histories


def as_settings(**given: object) -> RecommendSettings:
    try:
        return RecommendSettings.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise RequestError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from None


def as_limits(filters: Iterable[str], exclude: Iterable[str | int]) -> Limits:
    given = (
        (filters,)
        if isinstance(filters, str | Mapping) or not isinstance(filters, Iterable)
        else tuple(filters)
    )
    if not all(isinstance(one, str) for one in given):
        raise RequestError('filters must be texts, such as ["category:tea", "price:..5"].')
    return Limits(tuple(map(str, given)), as_ids(exclude, "exclude").to_pylist())


def as_item_columns(catalogue: pd.DataFrame) -> pa.Table:
    """As `read_item_columns` gives them. Of an item's rows, the last counts."""
    if (
        not isinstance(catalogue, pd.DataFrame)
        or "item_id" not in catalogue
        or not catalogue.columns.is_unique
    ):
        raise RequestError("catalogue must be a pandas DataFrame with distinct columns, item_id among them.")
    rows = catalogue.drop_duplicates("item_id", keep="last")
    columns = {"item_id": as_ids(rows["item_id"], "item_id")}
    for name, values in rows.drop(columns="item_id").items():
        try:
            cells = pa.array(values, from_pandas=True)
        except pa.ArrowException:  # Numbers among texts.
            cells = pa.array(values.astype("string"))
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        columns[str(name)] = as_cells(cells, FeatureSettings().category_separator)[0]
    return pa.table(columns)


def check_items(bundle: Bundle, ids: pa.Array, name: str, strict: bool = False) -> None:
    """Refuses ids that cannot be meant as they are, and warns of others that match nothing at all."""
    ids, known = ids.unique(), bundle.items["item_id"]
    bundle.known.refuse_misspelt(ids, name, strict)
    if not len(ids) or (bundle.known.exact.numbers(ids) >= 0).any():
        return
    message = f"No id in {name} is known: it has {ids[0].as_py()!r}, and the model {known[0].as_py()!r}."
    numbers = pc.all(pc.ascii_is_decimal(ids)).as_py() and not pc.any(pc.ascii_is_decimal(known)).as_py()
    if numbers or name == "allow":
        raise RequestError(message)
    warnings.warn(message, stacklevel=3)


def request_times(at: Time | Mapping[str, Time] | pd.Series | None, users: pa.Array) -> np.ndarray | None:
    if at is None:
        return None
    if not isinstance(at, Mapping | pd.Series):
        return as_microseconds(pd.Series([at]), "at").repeat(len(users))
    times = pd.Series(at)
    if ((rows := numbers_in(users, as_ids(times.index, "at"))) < 0).any():
        raise RequestError(f"at has no time for the user {users[rows.argmin()].as_py()!r}.")
    return as_microseconds(times, "at")[rows]


def _extras(events: pd.DataFrame, types: list[str]) -> dict[str, np.ndarray]:
    found = {}
    if "event_type" in events:
        found["types"] = pd.Index(types).get_indexer(
            pd.Index(events["event_type"].astype("string").str.strip().str.lower())
        )
    if "quantity" in events:
        found["quantities"] = pd.to_numeric(events["quantity"], errors="coerce").to_numpy(
            np.float32, na_value=np.nan
        )
    return found


def _columns(events: pd.DataFrame, untimed: int) -> tuple[pa.Array, pa.Array, np.ndarray]:
    if not isinstance(events, pd.DataFrame):
        raise RequestError(f"events must be a pandas DataFrame, not a {type(events).__name__}.")
    if events.empty:
        return pa.array([], pa.string()), pa.array([], pa.string()), np.zeros(0, dtype=np.int64)
    names = list(events.columns)
    # Other columns without a timestamp suggest a time under another name, whose order would be lost.
    for name in ("user_id", "item_id", "timestamp")[: max(len(names), 2)]:
        if names.count(name) != 1:
            raise RequestError(f"events needs one column {name}, and has: {', '.join(map(str, names))}.")
    times = as_microseconds(events["timestamp"]) if "timestamp" in names else np.full(len(events), untimed)
    return as_ids(events["user_id"], "user_id"), as_ids(events["item_id"], "item_id"), times
