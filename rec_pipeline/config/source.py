"""How source files are read. Whatever is left unset is detected, file by file."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from rec_pipeline.config.base import Settings, TimeZone

EPOCH_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
NUMBER_FORMATS = (*EPOCH_UNITS, "spreadsheet_days")
DATE_FORMATS = ("iso", "day_first", "month_first")
OPTIONAL_COLUMNS = ("quantity_column", "value_column", "order_column", "title_column")
"""The settings for columns that only some files of a log need to have."""
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ","}


def listed(value: object) -> object:
    if isinstance(value, str):
        return [word.strip() for word in value.split(",")]
    return [value] if isinstance(value, int) else value


Words = Annotated[tuple[str, ...], BeforeValidator(listed)]
"""A list, which may also be written `a,b,c`."""


class TableSettings(Settings):
    """From a file to named columns."""

    format: Literal["parquet", "csv", "jsonl"] | None = None
    """The kind of file; `csv` stands for text with any separator."""
    encoding: str | None = None
    """The encoding of text, by its Python name, such as `utf-8` or `shift_jis`."""
    separator: str | None = Field(default=None, min_length=1)
    """What stands between fields, such as `;`, `::`, `tab`, `aligned` (two spaces or more) or `spaces`."""
    quoted: bool | None = None
    """Whether double quotes enclose fields; by default they do, unless the separator is `::`."""
    skip_rows: NonNegativeInt | None = None
    """How many lines, such as titles, stand above the table."""
    header: bool | None = None
    """Whether the table's first row names the columns; without one they are called 1, 2, 3 and so on."""
    names: Words | None = Field(default=None, min_length=1)
    """Names for all columns of a text table, in order, in place of the header's."""
    max_expansion: PositiveInt = 250
    """A compressed file that unpacks to more than 128 MiB and this many times its size is refused."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding") from None
        return codecs.lookup(name).name

    @field_validator("separator")
    @classmethod
    def _spelled_separator(cls, separator: str | None) -> str | None:
        separator = _SPELLED.get(separator or "", separator)
        if separator and set(separator) & set('"\\\r\n\0'):
            raise ValueError("a separator cannot hold quotes, backslashes, line breaks or NUL")
        return separator


class EventSource(TableSettings):
    """From named columns to events. A column is a name, a path such as `user.id`, or an SQL expression."""

    user_column: str | None = None
    """The column with the user's id."""
    item_column: str | None = None
    """The column with the item's id, or with a list of them; of `a, b`, the first that is filled."""
    item_separator: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    """What stands between several item ids in one text cell, such as `|`; `false` splits no cell."""
    timestamp_column: str | None = None
    """The column with the event's time, or with its date if `clock_column` has the rest."""
    clock_column: str | None = None
    """The column with the time of day, where it stands apart from the date."""
    type_column: str | None = None
    """The column with the event's type, such as `view` or `purchase`, which `data.event_types` filters."""
    rating_column: str | None = None
    """The column that `data.min_rating` looks at."""
    quantity_column: str | Literal[False] | None = None
    """The column with the number of units; `false` reads none."""
    value_column: str | Literal[False] | None = None
    """The column with the price or the amount; `false` reads none."""
    order_column: str | Literal[False] | None = None
    """The column with the id of the order, invoice or basket; `false` reads none."""
    title_column: str | Literal[False] | None = None
    """The column with the item's title, for items that no catalogue names; `false` reads none."""
    timestamp_format: str | None = None
    """A unit (`seconds` to `nanoseconds`, `spreadsheet_days`), `iso`, `day_first`, `month_first` or
    a pattern such as `%d/%m/%Y %H:%M`."""
    timezone: TimeZone = "UTC"
    """The zone of times that name none, such as `Europe/Berlin`."""
    order: Literal["time", "file"] = "time"
    """`file` ignores times and takes the rows in the order in which they stand."""
    missing_ids: Words | None = None
    """Words that count as an empty id, such as `null`; by default an item's placeholder with most rows."""
    guest_ids: Words | None = None
    """User ids that stand for a guest, such as `0`; by default the placeholders that have most rows."""

    @field_validator("item_separator")
    @classmethod
    def _spelled_item_separator(cls, separator: str | bool | None) -> str | bool | None:
        return _SPELLED.get(separator, separator) if isinstance(separator, str) else separator

    @field_validator("timestamp_format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is None or "%" in name or name in NUMBER_FORMATS + DATE_FORMATS:
            return name
        raise ValueError(f"use one of {', '.join(NUMBER_FORMATS + DATE_FORMATS)}, or a pattern like %d/%m/%Y")

    @model_validator(mode="after")
    def _distinct_ids(self) -> Self:
        if self.user_column is not None and self.user_column == self.item_column:
            raise ValueError("user_column and item_column name the same column")
        return self


class CatalogueSource(TableSettings):
    """From named columns to the items' titles."""

    item_column: str | None = None
    """The column with the item's id."""
    title_column: str | None = None
    """The column with the item's title."""
