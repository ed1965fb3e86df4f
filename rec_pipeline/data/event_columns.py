"""Which columns of a table hold the user, the item, the time and the optional parts of an event."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

import numpy as np

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import EventSource
from rec_pipeline.data.id_columns import find_user
from rec_pipeline.data.item_column import ItemColumn
from rec_pipeline.data.reading.columns import (
    MissingColumn,
    Role,
    SchemaError,
    ambiguous,
    missing,
    plain,
    recognizer,
    require_single,
)
from rec_pipeline.data.reading.json_fields import holds_objects, unfold_cells
from rec_pipeline.data.reading.lists import is_filled, merge, one_row_each
from rec_pipeline.data.reading.table import Batch, Table, mostly
from rec_pipeline.data.reading.values import as_numbers, as_text
from rec_pipeline.data.roles import (
    CLOCK,
    ITEM,
    ITEM_TITLE,
    ORDER,
    QUANTITY,
    RATING,
    TIMESTAMP,
    TITLE,
    TYPE,
    USER,
    VALUE,
)
from rec_pipeline.data.set_columns import set_column
from rec_pipeline.data.time_columns import ends_with_time, find_time, holds
from rec_pipeline.data.titles import are_titles

_SMALL_COUNT = r"^-?\d\d?$"
_ORDER_NAME = r"^#\w*\d+$"


@dataclass(frozen=True)
class EventColumns:
    """Each is a column of the table, its own or a derived one, and can stand in the setting for it."""

    user: str
    item: str
    timestamp: str | None
    clock: str | None
    type: str | None
    rating: str | None
    quantity: str | None = None
    value: str | None = None
    order: str | None = None
    title: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in astuple(self) if name]


def event_names(source: EventSource) -> Callable[[str], bool]:
    """Whether a word could stand in the header of an event log."""
    roles = (USER, ITEM, TIMESTAMP, CLOCK, TYPE, RATING)
    return recognizer({role: getattr(source, f"{role.name}_column") for role in roles})


def find_event_columns(table: Table, data: DataSettings) -> EventColumns:
    return find_with_items(table, data)[0]


def find_with_items(table: Table, data: DataSettings) -> tuple[EventColumns, ItemColumn]:
    source = data.source if table.named else _by_position(table, data.source)
    _sample_likely_columns(table, data)
    if source.user_column:
        user = set_column(table, USER, source.user_column, source)
    else:
        user = find_user(table, [source.item_column], source.guest_ids)
    items = ItemColumn(table, source, user)
    if user == items.name:
        raise SchemaError(
            f"In {table.uri}, {user!r} would be both user and item. "
            f"Set {table.section}.user_column and .item_column."
        )
    timestamp = clock = None
    if source.order == "time":
        otherwise = f", or {table.section}.order=file to take the rows in the order of the file"
        timestamp, clock = find_time(table, source, otherwise, (user, items.name), items.is_beside)
    rating = _find_required(table, RATING, source, items) if data.min_rating is not None else None
    kind = None
    if data.event_types or source.type_column:
        kind = _find_required(table, TYPE, source, items)
    else:
        with suppress(SchemaError):  # Without a filter, the types are only counted.
            kind = _find_required(table, TYPE, source, items)
    columns = EventColumns(user, items.name, timestamp, clock, kind, rating)
    for role in (USER, TIMESTAMP, CLOCK, TYPE, RATING):
        if (name := getattr(columns, role.name)) and not items.is_beside(name):
            require_single(table, role, name)
    return _with_optional_columns(table, source, columns, items), items


def _sample_likely_columns(table: Table, data: DataSettings) -> None:
    """One read of their first rows then serves every look at them. Cells of JSON are unfolded if need be."""
    source = data.source
    users, items, times = (
        [name for name in ([chosen] if chosen else role.candidates(table)) if name in table.names]
        for role, chosen in zip(
            (USER, ITEM, TIMESTAMP),
            (source.user_column, source.item_column, source.timestamp_column),
            strict=True,
        )
    )
    table.head(users + items + times)
    settings = [data.where, *(name for setting, name in source if setting.endswith("_column"))]
    has_items = items and is_filled(sample := table.sample(items[0])).all() and not holds_objects(sample)
    if not has_items or any("." in str(text) and text not in table.names for text in settings):
        unfold_cells(table)


def _find_required(table: Table, role: Role, source: EventSource, items: ItemColumn) -> str:
    if chosen := getattr(source, f"{role.name}_column"):
        return set_column(table, role, chosen, source)
    if not (names := list(filter(items.can_describe, role.candidates(table)))):
        raise missing(table, role)
    if len(tied := [name for name in names if role.rank(name) == role.rank(names[0])]) > 1:
        raise ambiguous(table, role, tied)
    return names[0]


def _with_optional_columns(
    table: Table, source: EventSource, columns: EventColumns, items: ItemColumn
) -> EventColumns:
    quantity, value, order, title = (
        _find_optional(table, role, source, columns, items) for role in (QUANTITY, VALUE, ORDER, TITLE)
    )
    if value and not quantity and source.quantity_column is None:
        # Beside a price, an "amount" of small whole numbers counts units.
        amounts = (name for name in table.names if plain(name) == "amount" and name != value)
        fitting = (name for name in amounts if items.can_describe(name) and holds(table, name, _SMALL_COUNT))
        quantity = next(fitting, None)
    if not order and source.order_column is None:  # Shopify's `Name`.
        names = (name for name in table.names if plain(name) in ("name", "order") and name != title)
        order = next(
            (name for name in names if items.can_describe(name) and holds(table, name, _ORDER_NAME)), None
        )
    if order and _copies_an_id(table, order, columns):
        order = None
    return replace(columns, quantity=quantity, value=value, order=order, title=title)


def _find_optional(
    table: Table, role: Role, source: EventSource, columns: EventColumns, items: ItemColumn
) -> str | None:
    """The chosen column, or the best match with no other role."""
    if (chosen := getattr(source, f"{role.name}_column")) is False:
        return None
    if chosen:
        try:
            name = set_column(table, role, chosen, source)
        except MissingColumn:
            return None  # Other files may have it. `summarize_log` refuses a name that none has.
        if not table.holds_lists(items.name):
            require_single(table, role, name)
        return name
    candidates = dict.fromkeys([*role.candidates(table), *items.siblings(role)])
    names = [name for name in candidates if name not in columns.names and items.can_describe(name)]
    if role == TITLE:
        names = [name for name in names if _names_items(table, name, columns)]
    # An item that is a field in some rows and a list in others has its price in both places too.
    lists, single = ([name for name in names if table.holds_lists(name) == own][:1] for own in (True, False))
    if lists and single and len(items.sources) > 1:
        return merge(table, ", ".join(lists + single), lists + single)
    return names[0] if names else None


def _names_items(table: Table, name: str, columns: EventColumns) -> bool:
    """Whether its name or its content says so. A `title` can be a review's, and a `name` the order's."""
    if ITEM_TITLE.rank(name):
        return True
    rows = one_row_each(_first_rows(table, [name, columns.user, columns.item]), columns.item, table.names)
    return are_titles(*(rows.columns[own] for own in (name, columns.user, columns.item)))


def _first_rows(table: Table, names: list[str]) -> Batch:
    columns = table.head(names)
    return Batch(columns, np.arange(len(columns[names[0]])), 0.0)


def _copies_an_id(table: Table, name: str, columns: EventColumns) -> bool:
    """Whether it is the user's or the item's column, or has the same values in the file's first rows."""
    if name in (columns.user, columns.item):
        return True
    names = [one for one in (name, columns.user, columns.item) if not table.holds_lists(one)]
    if name not in names:
        return False
    own, *ids = map(as_text, table.head(names).values())
    return len(own) > 0 and any(map(own.equals, ids))


def _by_position(table: Table, source: EventSource) -> EventSource:
    """MovieLens' order, for a file without a header that has its shape: user, item, maybe a rating, time."""
    names = table.own_names
    if len(names) not in (3, 4) or not ends_with_time(table):
        return source
    usual = {"timestamp_column": names[-1]}
    if len(names) == 4 and mostly(np.abs(as_numbers(table.sample(names[2]))) <= 100):
        usual["rating_column"] = names[2]
    is_movielens = table.detected["separator"] == "::"
    if not (source.user_column or source.item_column) and (is_movielens or len(usual) == len(names) - 2):
        usual |= {"user_column": names[0], "item_column": names[1]}
        if not is_movielens:
            table.warn(
                "there is no header, so the first column was read as the user, the second as the item and "
                f"the last as the time. Set {table.section}.user_column and .item_column to say for sure."
            )
    chosen = {setting: name for setting, name in source if setting.endswith("_column") and name}
    free = {setting: name for setting, name in usual.items() if name not in chosen.values()}
    return source.model_copy(update=free | chosen)
