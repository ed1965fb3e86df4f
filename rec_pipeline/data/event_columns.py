"""Which columns of a table hold the user, the item, the time and the optional parts of an event."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

import numpy as np

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import EventSource
from rec_pipeline.data.reading.columns import (
    Role,
    SchemaError,
    find_column,
    named_column,
    plain,
    recognizer,
    require_column,
    require_single,
)
from rec_pipeline.data.reading.table import Table, is_list, matches
from rec_pipeline.data.reading.values import as_numbers, as_text, is_blank
from rec_pipeline.data.roles import CLOCK, ITEM, ORDER, QUANTITY, RATING, TIMESTAMP, TYPE, USER, VALUE

_TIME_OF_DAY = r"(?i)^\s*\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?\s*$"
_DATE_ALONE = r"^[^:]*[-/. ][^:]*[-/. ][^:]*$|^\d{8}$|00:00:00(\.0+)?$"
_SMALL_NUMBER = r"^\d{1,7}([.,]\d+)?$"
_SMALL_COUNT = r"^-?\d\d?$"
_POINT_IN_TIME = (
    r"^([3-9]\d{8}|1\d{9}(\d{3}){0,3}|20\d{6}(\d{6})?)([.,]\d+)?$|^\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}"
)


@dataclass(frozen=True)
class EventColumns:
    user: str
    item: str
    timestamp: str | None
    clock: str | None
    type: str | None
    rating: str | None
    quantity: str | None = None
    value: str | None = None
    order: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in astuple(self) if name]


def _chosen(source: EventSource) -> dict[Role, str | None]:
    roles = (USER, ITEM, TIMESTAMP, CLOCK, TYPE, RATING)
    return {role: getattr(source, f"{role.name}_column") for role in roles}


def event_names(source: EventSource) -> Callable[[str], bool]:
    """Whether a word could stand in the header of an event log."""
    return recognizer(_chosen(source))


def find_event_columns(table: Table, data: DataSettings) -> EventColumns:
    chosen = _chosen(data.source)
    if not table.named:
        chosen = _by_position(table, chosen)
    user, item = (_find_id(table, role, chosen[role]) for role in (USER, ITEM))
    otherwise = f", or {table.section}.order=file to take the rows in the order of the file"
    timestamp, clock = _find_time(table, chosen, otherwise) if data.source.order == "time" else (None, None)
    rating = require_column(table, RATING, chosen[RATING]) if data.min_rating is not None else None
    kind = None
    if data.event_types or chosen[TYPE]:
        kind = require_column(table, TYPE, chosen[TYPE])
    else:
        with suppress(SchemaError):  # Without a filter, the types are only counted.
            kind = find_column(table, TYPE, None)
            kind = None if kind and table.holds_lists(kind) else kind
    columns = EventColumns(user, item, timestamp, clock, kind, rating)
    if user == item:
        raise SchemaError(
            f"In {table.uri}, {user!r} would be both user and item. "
            f"Set {table.section}.user_column and .item_column."
        )
    for role in (USER, TIMESTAMP, CLOCK, TYPE, RATING):
        if name := getattr(columns, role.name):
            require_single(table, role, name)
    return _with_optional_columns(table, data.source, columns)


def _with_optional_columns(table: Table, source: EventSource, columns: EventColumns) -> EventColumns:
    quantity, value, order = (
        _find_optional(table, role, getattr(source, f"{role.name}_column"), columns)
        for role in (QUANTITY, VALUE, ORDER)
    )
    if value and not quantity and source.quantity_column is None:
        # Beside a price, an "amount" of small whole numbers counts units.
        amounts = (name for name in table.names if plain(name) == "amount" and name != value)
        quantity = next((name for name in amounts if _holds(table, name, _SMALL_COUNT)), None)
    if order and _copies_an_id(table, order, columns):
        order = None
    return replace(columns, quantity=quantity, value=value, order=order)


def _find_optional(table: Table, role: Role, chosen: str | bool | None, columns: EventColumns) -> str | None:
    """The chosen column, or the best match with no other role. Lists count only beside the item list."""
    in_baskets = table.holds_lists(columns.item)
    if chosen is None:
        parent = columns.item.rpartition(".")[0]
        fitting = (
            name
            for name in role.candidates(table)
            if name not in columns.names
            and (not table.holds_lists(name) or (in_baskets and name.rpartition(".")[0] == parent))
        )
        return next(fitting, None)
    if not isinstance(chosen, str):
        return None
    if plain(chosen) not in map(plain, table.names) and not table.discover(chosen):
        return None  # Other files may have it. `summarize_log` refuses a name that none has.
    name = named_column(table, chosen, f"{table.section}.{role.name}_column")
    if not in_baskets:
        require_single(table, role, name)
    return name


def _copies_an_id(table: Table, name: str, columns: EventColumns) -> bool:
    """Whether it is the user's or the item's column, or has the same values in the file's first rows."""
    if name in (columns.user, columns.item):
        return True
    names = [one for one in (name, columns.user, columns.item) if not table.holds_lists(one)]
    batch = next((batch for batch in table.batches(names) if len(batch.lines)), None)
    if name not in names or batch is None:
        return False
    own, *ids = (as_text(batch.columns[one]) for one in names)
    return any(map(own.equals, ids))


def _by_position(table: Table, chosen: dict[Role, str | None]) -> dict[Role, str | None]:
    """MovieLens' order, for a file without a header that has its shape: user, item, maybe a rating, time."""
    names = table.own_names
    if len(names) not in (3, 4) or not ends_with_time(table):
        return chosen
    usual = {TIMESTAMP: names[-1]}
    if len(names) == 4 and _mostly(np.abs(as_numbers(table.sample(names[2]))) <= 100):
        usual[RATING] = names[2]
    is_movielens = table.detected["separator"] == "::"
    if chosen[USER] is None and chosen[ITEM] is None and (is_movielens or len(usual) == len(names) - 2):
        usual |= {USER: names[0], ITEM: names[1]}
        if not is_movielens:
            table.warn(
                "there is no header, so the first column was read as the user, the second as the item and "
                f"the last as the time. Set {table.section}.user_column and .item_column to say for sure."
            )
    free = {role: name for role, name in usual.items() if name not in chosen.values()}
    return {role: name or free.get(role) for role, name in chosen.items()}


def _mostly(mask: np.ndarray) -> bool:
    return 2 * mask.sum() > len(mask)


def _find_id(table: Table, role: Role, chosen: str | None) -> str:
    name = require_column(table, role, chosen)
    rivals = [] if chosen else [other for other in role.candidates(table) if other != name]
    if not rivals:
        return name
    setting = f"{table.section}.{role.name}_column"
    gaps = _share_blank(table, name)
    # Analytics exports have a user_id for those who logged in, and another id for everyone.
    if gaps > 0.2 and (
        fuller := next((other for other in rivals if _share_blank(table, other) < gaps / 2), None)
    ):
        if gaps < 1:
            raise SchemaError(
                f"In {table.uri}, the {role.name} could be {name!r}, which is often empty, or {fuller!r}. "
                f"Set {setting} to one of them."
            )
        table.warn(
            f"{name!r} is empty, so the {role.name} was read from {fuller!r}. Set {setting} to confirm that."
        )
        return fuller
    if (role.rank(rivals[0]) or ()) < (2,):
        table.warn(f"the {role.name} was read from {name!r} and not from {rivals[0]!r}. {setting} decides.")
    return name


def _share_blank(table: Table, name: str) -> float:
    values = table.sample(name)
    blank = is_blank(as_text(values.flatten() if is_list(values.type) else values))
    return float(blank.mean()) if len(blank) else 1.0


def ends_with_time(table: Table) -> bool:
    return _holds(table, table.own_names[-1], _POINT_IN_TIME)


def find_time(table: Table, source: EventSource, otherwise: str) -> tuple[str, str | None]:
    """The time and clock columns of impressions or edges. `otherwise` ends the error if there is none."""
    return _find_time(table, _chosen(source), otherwise)


def _find_time(table: Table, chosen: dict[Role, str | None], otherwise: str) -> tuple[str, str | None]:
    """The column with the time or the date, and the one with the time of day if that stands apart."""
    if chosen[CLOCK]:
        clock = find_column(table, CLOCK, chosen[CLOCK])
    else:
        clock = next((name for name in CLOCK.candidates(table) if _holds(table, name, _TIME_OF_DAY)), None)
    setting = f"{table.section}.timestamp_column"
    name = require_column(table, TIMESTAMP, chosen[TIMESTAMP], otherwise, taken=clock)
    if not chosen[TIMESTAMP]:
        if name not in table.own_names:
            table.warn(f"no column was recognized as the time, so the folder's {name} is used ({setting}).")
        # A column called "time" may as well be a duration.
        rivals = [other for other in TIMESTAMP.candidates(table) if other not in (name, clock)]
        if rivals and _holds(table, name, _SMALL_NUMBER) and _holds(table, rivals[0], _POINT_IN_TIME):
            raise SchemaError(
                f"In {table.uri}, the timestamp could be {name!r}, which holds small numbers, or "
                f"{rivals[0]!r}. Set {setting} to one of them."
            )
    return name, clock if clock and (chosen[CLOCK] or _holds(table, name, _DATE_ALONE)) else None


def _holds(table: Table, name: str, pattern: str) -> bool:
    return not table.holds_lists(name) and _mostly(matches(as_text(table.sample(name)), pattern))
