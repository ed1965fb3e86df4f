"""The items of a row: one, or several in a list or a text cell, and the columns that go with each."""

import re

import numpy as np

from rec_pipeline.config.source import EventSource
from rec_pipeline.data.id_columns import find_items
from rec_pipeline.data.reading.columns import Role, SchemaError, plain, words
from rec_pipeline.data.reading.json_fields import holds_objects
from rec_pipeline.data.reading.lists import detect_separator, merge, split_cells, split_column
from rec_pipeline.data.reading.table import Table, matches
from rec_pipeline.data.reading.typed import lengths_of
from rec_pipeline.data.reading.values import as_text
from rec_pipeline.data.roles import ITEM
from rec_pipeline.data.set_columns import set_columns

_PLURAL = re.compile(r"(?i)([^su]s|skus|list|seq|history|basket)$")
_COMPARED_COLUMNS = 200


class ItemColumn:
    def __init__(self, table: Table, source: EventSource, user: str) -> None:
        self._table = table
        chosen = source.item_column
        self.sources = set_columns(table, ITEM, chosen, source) if chosen else find_items(table, [user])
        """The columns of which each row has the first that is filled."""
        self._split: set[str] = set()
        for name in self.sources:
            if not table.holds_lists(name) and source.item_separator is not False:
                self._split_if_listed(name, source.item_separator, user)
        self.name = ", ".join(self.sources)
        if len(self.sources) > 1:
            merge(table, self.name, self.sources)

    def is_beside(self, name: str) -> bool:
        """Whether a column holds lists with an element for each item, as `items.price` beside `items.id`."""
        table = self._table
        if not table.holds_lists(name) or name in self._split:
            return name in self._split
        if name not in table.names:  # Of a list that SQL made, the user knows.
            return table.holds_lists(self.name)
        lists = [own for source in self.sources for own in table.inputs(source) if table.holds_lists(own)]
        return any(table.list_of(name) == table.list_of(own) or self._as_long(name, own) for own in lists)

    def can_describe(self, name: str) -> bool:
        return self.is_beside(name) or not self._table.holds_lists(name)

    def siblings(self, role: Role) -> list[str]:
        """The role's columns among those with the item's prefix, as `ti_quantity` beside `ti_sku`."""
        prefix = "".join(words(self.sources[0])[:-1])
        rests = {name: plain(name).removeprefix(prefix) for name in self._table.names if prefix}
        ranks = {
            name: rank for name, rest in rests.items() if rest != plain(name) and (rank := role.rank(rest))
        }
        return sorted(ranks, key=ranks.__getitem__)

    def _as_long(self, name: str, other: str) -> bool:
        """Whether two lists of plain values are of equal length in the first rows."""
        if any(self._table.list_of(own) != own for own in (name, other)):
            return False
        equal = lengths_of(self._table.sample(name)) == lengths_of(self._table.sample(other))
        return name.rpartition(".")[0] == other.rpartition(".")[0] and bool(equal.any())

    def _split_if_listed(self, name: str, separator: str | None, user: str) -> None:
        table, sample = self._table, self._table.sample(name)
        if holds_objects(sample) and matches(sample, "{").any():
            raise SchemaError(
                f"In {table.uri}, {name!r} holds JSON objects. Set {table.section}.item_column to the "
                f"field with the id, such as {name}.id."
            )
        if not (separator := separator or detect_separator(sample, bool(_PLURAL.search(name)))):
            return
        table.detected["item_separator"] = separator
        lengths, self._split = lengths_of(split_cells(sample, separator)), self._split | {name}
        if lengths.max(initial=0) > 1 and (separator != " " or np.ptp(lengths[lengths > 0])):
            others = [own for own in table.names[:_COMPARED_COLUMNS] if own not in (user, *self.sources)]
            for other, values in table.head([own for own in others if not table.holds_lists(own)]).items():
                if np.array_equal(
                    lengths_of(split_cells(as_text(values[: len(sample)]), separator)), lengths
                ):
                    self._split.add(other)
        for own in self._split:
            if not table.holds_lists(own):
                split_column(table, own, separator)
