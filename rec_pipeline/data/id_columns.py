"""Finds the user's and the item's column. Names propose the candidates, and their content decides."""

from collections.abc import Container, Sequence
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.columns import Role, SchemaError, ambiguous, missing, plain, words
from rec_pipeline.data.reading.lists import elements, is_filled
from rec_pipeline.data.reading.placeholders import NO_USER, Placeholders
from rec_pipeline.data.reading.table import Table, matches, mostly
from rec_pipeline.data.reading.values import as_numbers, as_text, is_blank
from rec_pipeline.data.roles import (
    ANY_ID,
    ITEM,
    ITEM_ENDING,
    ITEM_KEYS,
    ITEM_TITLE,
    LAST_RESORT,
    ORDER,
    OTHER_PARTY,
    OTHER_SUBJECT,
    USER,
    USER_ENDING,
    item_kind,
)

_ENDINGS = {USER: USER_ENDING, ITEM: ITEM_ENDING}
_OFTEN_EMPTY = 0.2
_FEWEST_ROWS = 5
"""Fewer say nothing about how a column varies."""
_FEW_VALUES = 3
_UNNAMED_COLUMNS = 200
_FURTHER_BLOCKS = 8


class _Clue(IntEnum):
    """What makes a column a candidate, the strongest first."""

    NAME = 0
    ENDING = 1
    """As in `ti_sku` and `billing_email`."""
    LAST_RESORT = 2
    """A name that often means something else, such as `app_id`."""
    CONTENT = 3


def find_user(table: Table, taken: Container[str | None], guest_ids: Sequence[str] | None) -> str:
    return _Choice(table, USER, taken, guest_ids).choose()[0]


def find_items(table: Table, taken: Container[str | None]) -> list[str]:
    """Several columns, if each holds the item in other rows, as one for views and a list for orders."""
    # Trackers nest an event's fields, which differ by its type, and the first order may come late.
    named = ITEM.candidates(table)
    is_plain = named and "." not in named[0] and is_filled(table.sample(named[0])).all()
    table.look_for(ITEM_KEYS, 1 if is_plain else _FURTHER_BLOCKS)
    return _Choice(table, ITEM, taken).choose()


def _standing(role: Role, name: str) -> tuple[int, ...] | None:
    """The clue, and the rank among those with the same."""
    if rank := role.rank(name):
        last_resort = LAST_RESORT.fullmatch(plain(name.rpartition(".")[2]))
        return (_Clue.LAST_RESORT if last_resort else _Clue.NAME, *rank)
    if (tier := _ENDINGS[role].tier_of_ending(name)) is not None and not OTHER_PARTY.search(plain(name)):
        return (_Clue.ENDING, tier)
    return None


def _begins_with_id(role: Role, name: str) -> bool:
    """As `session_id_hash` does."""
    start = " ".join(words(name)[:-1])
    return start.endswith(("id", "sku")) and bool(_standing(role, start))


class _Choice:
    def __init__(
        self, table: Table, role: Role, taken: Container[str | None], guest_ids: Sequence[str] | None = None
    ) -> None:
        self._table, self._role, self._guest_ids = table, role, guest_ids
        self._setting = f"{table.section}.{role.name}_column"
        self._free = [name for name in table.names if name not in taken]
        self._standing = {name: own for name in self._free if (own := _standing(role, name))}
        self._named = sorted(
            (name for name in self._free if name in self._standing), key=self._standing.__getitem__
        )

    def choose(self) -> list[str]:
        named = self._named
        if len(named) == 1 and self._clue(named[0]) == _Clue.NAME and self._gaps(named) < 1:
            return named
        self._table.head(named)
        fitting = [name for name in named if not self._objection(name)]
        if all(map(self._is_empty, fitting)):
            fitting = self._by_content(bool(fitting)) or fitting
        if named and self._clue(named[0]) == _Clue.NAME and self._gaps(fitting) == 1:
            fitting = named if self._role == ITEM else fitting or named
        if not fitting:
            objections = "".join(f" {name!r} {self._objection(name)}." for name in named)
            raise missing(self._table, self._role, objections)
        chosen = self._best(fitting)
        self._explain(chosen)
        return chosen

    def _best(self, fitting: list[str]) -> list[str]:
        filled = [name for name in fitting if self._gaps([name]) < 1] or fitting
        if self._role == ITEM and self._clue(filled[0]) > _Clue.ENDING >= self._clue(fitting[0]):
            filled = fitting  # A log may well begin with rows that have no item.
        first, best = filled[0], self._with_partners(filled[0], fitting)
        rivals = [name for name in filled if name not in best]
        tied = [name for name in filled[1:] if self._standing[name] == self._standing[first]]
        if first in tied or any(name in rivals and not self._agree(name, first) for name in tied):
            raise ambiguous(self._table, self._role, [first, *tied])
        if (gaps := self._gaps(best)) <= _OFTEN_EMPTY:
            return best
        for rival in rivals:
            clues, fuller = (self._clue(first), self._clue(rival)), self._with_partners(rival, fitting)
            if self._gaps(fuller) >= gaps / 2 or (self._role == ITEM and clues[0] < clues[1]):
                continue
            if clues == (_Clue.ENDING, _Clue.LAST_RESORT):
                return fuller
            raise SchemaError(
                f"In {self._table.uri}, the {self._role.name} could be {', '.join(best)!r}, which is often "
                f"empty or a placeholder, or {', '.join(fuller)!r}. Set {self._setting} to one of them."
            )
        return best

    def _objection(self, name: str) -> str | None:
        """What the content says against a candidate."""
        ids, clue = self._ids(name), self._clue(name)
        if len(ids) < _FEWEST_ROWS:
            return None
        surer = (other for other in self._named if self._clue(other) <= _Clue.ENDING)
        is_counter = _numbers_rows(ids) or (self._standing[name] > (_Clue.NAME, 2) and _numbers_lines(ids))
        if self._role == ITEM and is_counter and any(self._recurs(other) for other in surer if other != name):
            return "numbers the rows"
        if self._role == ITEM and _is_prose(ids) and any(map(self._is_code, self._tied_with(name))):
            return "holds titles"
        is_session = (self._role, clue) == (USER, _Clue.LAST_RESORT)
        distinct = len(ids.unique())
        if is_session or self._standing[name][:2] == (_Clue.NAME, 0) or distinct > _FEW_VALUES:
            return None
        if self._distinct(name, 2) == 1:
            return "has a single value"
        if clue == _Clue.ENDING and matches(ids, "(?i)^(true|false|yes|no|0|1)$").all():
            return "says only yes or no"
        if clue == _Clue.LAST_RESORT and self._distinct(name, _FEW_VALUES + 1) <= _FEW_VALUES:
            others = (self._ids(other).unique() for other in self._named + self._other_ids())
            return "has hardly any different values" if max(map(len, others)) > distinct else None
        return None

    def _by_content(self, named_is_empty: bool) -> list[str]:
        """Columns whose values recur as ids do, of the first kind that the table has."""
        free = [name for name in self._free[:_UNNAMED_COLUMNS] if not OTHER_PARTY.search(plain(name))]
        self._table.head(free)
        qualified = [name for name in free if _begins_with_id(self._role, name)]
        if self._role == USER:
            emails = [name for name in free if mostly(matches(self._ids(name), r"^[^@\s]+@[^@\s]+\.\w+$"))]
            kinds = [qualified, emails, self._other_ids()]
        else:  # A day may well have no item, but a shop without SKUs knows its items by their titles.
            titles = list(filter(ITEM_TITLE.rank, free))
            kinds = [titles] if named_is_empty else [qualified, self._other_ids(), titles]
        found = next(filter(None, (list(filter(self._recurs, names)) for names in kinds)), [])
        self._standing |= dict.fromkeys(found, (_Clue.CONTENT,))
        return found

    def _other_ids(self) -> list[str]:
        names = [
            name
            for name in self._free
            if ANY_ID.search(" ".join(words(name)))
            and not (_standing(USER, name) or _standing(ITEM, name) or ORDER.tier_of_ending(name) is not None)
            and not (OTHER_PARTY.search(plain(name)) or OTHER_SUBJECT.search(plain(name.rpartition(".")[2])))
        ][:_UNNAMED_COLUMNS]
        self._table.head(names)
        return names

    def _with_partners(self, name: str, others: list[str]) -> list[str]:
        """With the columns that hold the same kind of item id in other rows."""
        table, group = self._table, [name]
        for other in others if self._role == ITEM and item_kind(name) else ():
            if other in group or name.startswith(f"{other}.") or item_kind(other) != item_kind(name):
                continue
            own = self._filled([other])
            other_form = table.holds_lists(other) != table.holds_lists(name)
            comes_later = other_form and self._clue(other) == _Clue.NAME
            if not (own & self._filled(group)).any() and (own.any() or comes_later):
                group.append(other)
        return group

    def _agree(self, one: str, other: str) -> bool:
        """Whether two columns that only end alike group the rows alike, so that either would do."""
        ids = [self._ids(name) for name in (one, other)]
        if self._clue(one) != _Clue.ENDING or len(ids[0]) != len(ids[1]):
            return False
        return np.array_equal(*(own.dictionary_encode().indices for own in ids))

    def _explain(self, chosen: list[str]) -> None:
        """Warns where a user who knows the names alone could expect another column."""
        read = f"the {self._role.name} was read from {', '.join(chosen)!r}"
        other = next((name for name in self._named if name not in chosen), None)
        is_surer = other and self._standing[other] <= self._standing[chosen[0]]
        if (
            other
            and is_surer
            and (why := self._objection(other) or (self._gaps([other]) == 1 and "is empty"))
        ):
            self._table.warn(f"{other!r} {why}, so {read}. Set {self._setting} to confirm that.")
        elif self._clue(chosen[0]) == _Clue.CONTENT:
            self._table.warn(f"{read}, for what it holds. {self._setting} decides.")
        elif other and (is_surer or self._standing[other] < (_Clue.NAME, 2)):
            self._table.warn(f"{read} and not from {other!r}. {self._setting} decides.")

    def _tied_with(self, name: str) -> list[str]:
        return [other for other in self._named if self._standing[other] == self._standing[name]]

    def _is_code(self, name: str) -> bool:
        return self._gaps([name]) <= _OFTEN_EMPTY and not _is_prose(self._ids(name))

    def _recurs(self, name: str) -> bool:
        return 1 < len(self._ids(name).unique()) < len(self._ids(name))

    def _is_empty(self, name: str) -> bool:
        return not len(self._ids(name)) and not self._distinct(name, 1)

    def _clue(self, name: str) -> int:
        return self._standing[name][0]

    def _ids(self, name: str) -> pa.StringArray:
        ids = as_text(elements(self._table.sample(name)))
        return ids.filter(~is_blank(ids))

    def _filled(self, names: list[str]) -> np.ndarray:
        """Marks the first rows in which one of the columns has an id."""
        masks = []
        for name in names:
            masks.append(is_filled(values := self._table.sample(name)))
            if self._role == USER and len(self._named) > 1 and not self._table.holds_lists(name):
                masks[-1] &= ~Placeholders(self._table, name, NO_USER, self._guest_ids).among(as_text(values))
        return np.any(masks, axis=0)

    def _gaps(self, names: list[str]) -> float:
        return 1 - float(filled.mean()) if names and len(filled := self._filled(names)) else 1.0

    def _distinct(self, name: str, enough: int) -> int:
        """Reads on until it has seen `enough` different ids: a sorted file begins with a single one."""
        seen: set[str] = set()
        for batch in self._table.batches([name]):
            ids = pc.unique(as_text(elements(batch.columns[name])))
            seen.update(ids.filter(~is_blank(ids))[:enough].to_pylist())
            if len(seen) >= enough:
                break
        return len(seen)


def _is_prose(ids: pa.StringArray) -> bool:
    return mostly(matches(ids, r"\pL \w"))


def _numbers_rows(ids: pa.StringArray) -> bool:
    """Whether they are whole numbers that only rise, or only fall, as a table's own key does."""
    steps = np.diff(as_numbers(ids))
    return bool(matches(ids, r"^\d+$").all() and ((steps > 0).all() or (steps < 0).all()))


def _numbers_lines(ids: pa.StringArray) -> bool:
    """Whether they count from 1 again and again, as the lines of orders do."""
    numbers = as_numbers(ids)
    return bool(((np.diff(numbers) == 1) | (numbers[1:] == 1)).all())
