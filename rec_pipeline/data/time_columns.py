"""Finds the column with the time: by its name or, where no name tells, as the one that holds times."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa

from rec_pipeline.config.source import EventSource
from rec_pipeline.data.reading.columns import SchemaError, ambiguous, missing, plain, words
from rec_pipeline.data.reading.lists import elements, is_filled
from rec_pipeline.data.reading.table import Table, matches, mostly
from rec_pipeline.data.reading.times import holds_dates
from rec_pipeline.data.reading.values import as_text
from rec_pipeline.data.roles import ANY_ID, CLOCK, EVENT_TIME, LATER_TIME, NO_EVENT_TIME, TIME_WORD, TIMESTAMP
from rec_pipeline.data.set_columns import set_column

_TIME_OF_DAY = r"(?i)^\s*\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?\s*$"
_DATE_ALONE = r"^[^:]*[-/. ][^:]*[-/. ][^:]*$|^\d{8}$|00:00:00(\.0+)?$"
_SMALL_NUMBER = r"^\d{1,7}([.,]\d+)?$"
_EPOCH = r"^([3-9]\d{8}|1\d{9}(\d{3}){0,3}|20\d{6}(\d{6})?)([.,]\d+)?$"
_SHEET_DAY = r"^[34]\d{4}([.,]\d+)?$"
_POINT_IN_TIME = rf"{_EPOCH}|^\d{{1,4}}[-/.]\w{{1,3}}[-/.]\d{{1,4}}"
_SEARCHED_COLUMNS = 500


def ends_with_time(table: Table) -> bool:
    return holds(table, table.own_names[-1], _POINT_IN_TIME)


def holds(table: Table, name: str, pattern: str) -> bool:
    """Whether most of the column's first values match."""
    return mostly(matches(as_text(elements(table.sample(name))), pattern))


def find_time(
    table: Table,
    source: EventSource,
    otherwise: str,
    ids: Sequence[str] = (),
    beside_items: Callable[[str], bool] = lambda name: False,
) -> tuple[str, str | None]:
    """The column with the time or the date, and the one with the time of day if that stands apart.

    `otherwise` ends the error if there is none. `ids` are the user's and the item's column.
    A list is a candidate only if it is `beside_items`.
    """
    if source.clock_column:
        clock: str | None = set_column(table, CLOCK, source.clock_column, source)
    else:
        clock = next((name for name in CLOCK.candidates(table) if holds(table, name, _TIME_OF_DAY)), None)
    if source.timestamp_column:
        name = set_column(table, TIMESTAMP, source.timestamp_column, source)
    else:
        free = [
            name
            for name in table.names
            if name != clock and name not in ids and (beside_items(name) or not table.holds_lists(name))
        ]
        name = _detect(table, free, ids, otherwise)
    return name, clock if clock and (source.clock_column or holds(table, name, _DATE_ALONE)) else None


def _detect(table: Table, free: list[str], ids: Sequence[str], otherwise: str) -> str:
    setting = f"{table.section}.timestamp_column"
    named = [name for name in TIMESTAMP.candidates(table) if name in free]
    table.head(named)
    usable = [name for name in named if matches(as_text(elements(table.sample(name))), r"\d").any()]
    # Events in a list have their own times, which the row's only sums up.
    usable = [name for name in usable if table.holds_lists(name) and _is_full(table, name)] or usable
    own = [*table.own_names, *table.unfolded_names]
    if not set(usable) & set(own) and (found := _by_content(table, free, ids)):
        if len(found) > 1:
            raise ambiguous(table, TIMESTAMP, found)
        return found[0]
    if not (usable := usable or named):
        raise missing(table, TIMESTAMP, otherwise=otherwise)
    name, *rivals = usable
    if tied := [other for other in rivals if TIMESTAMP.rank(other) == TIMESTAMP.rank(name)]:
        times = [other for other in (name, *tied) if _holds_times(table, other)]
        if len(times) != 1:
            raise ambiguous(table, TIMESTAMP, [name, *tied])
        return times[0]
    if name not in own:
        table.warn(f"no column was recognized as the time, so the folder's {name} is used ({setting}).")
    # A column called "time" may as well be a duration.
    if holds(table, name, _SMALL_NUMBER):
        others = [other for other in rivals[:1] if holds(table, other, _POINT_IN_TIME)]
        if not (others or plain(name) == "timestamp" or _holds_times(table, name)):
            others = _by_content(table, free, ids)
        if others:
            raise SchemaError(
                f"In {table.uri}, the timestamp could be {name!r}, which holds small numbers, or "
                f"{others[0]!r}. Set {setting} to one of them."
            )
    return name


def _by_content(table: Table, free: list[str], ids: Sequence[str]) -> list[str]:
    """The columns of times that are likeliest to be the events'. Several are equally likely."""
    own = {*table.own_names, *table.unfolded_names}
    names = [name for name in free if name in own and not NO_EVENT_TIME.search(plain(name))]
    table.head(names := names[:_SEARCHED_COLUMNS])
    found = [name for name in names if _holds_times(table, name)]
    preferences: list[Callable[[str], object]] = [
        lambda name: holds_dates(elements(table.sample(name))) or TIME_WORD.search(" ".join(words(name))),
        lambda name: _is_full(table, name),
        lambda name: not LATER_TIME.search(" ".join(words(name))),
        lambda name: not any(_follows_from(table, name, other) for other in ids),
        lambda name: EVENT_TIME.search(plain(name)),
        lambda name: not holds(table, name, _DATE_ALONE),
    ]
    for prefer in preferences:
        found = list(filter(prefer, found)) or found
    return [name for name in found if name == found[0] or table.sample(name) != table.sample(found[0])]


def _holds_times(table: Table, name: str) -> bool:
    """Large numbers count unless the name says that they are ids."""
    values = elements(table.sample(name))
    if holds_dates(values):
        return True
    is_id = ANY_ID.search(" ".join(words(name))) or re.search("phone|mobile|tel$|ean|upc|isbn", plain(name))
    pattern = f"{_EPOCH}|{_SHEET_DAY}" if re.search("dat|dt$", plain(name)) else _EPOCH
    numbers = matches(as_text(values.filter(is_filled(values))), pattern)
    return not is_id and len(numbers) > 0 and numbers.mean() >= 0.9


def _is_full(table: Table, name: str) -> bool:
    return is_filled(elements(table.sample(name))).mean() >= 0.95


def _follows_from(table: Table, name: str, id_column: str) -> bool:
    """Whether each id has but one time, as a user has a day of joining and an item one of release."""
    if table.holds_lists(name) or table.holds_lists(id_column):
        return False
    rows = pa.table({"id": as_text(table.sample(id_column)), "time": as_text(table.sample(name))})
    return len(rows.group_by(["id", "time"]).aggregate([])) == len(rows["id"].unique()) < len(rows)
