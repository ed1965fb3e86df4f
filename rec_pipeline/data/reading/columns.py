"""Finds the column that plays a role, by the name that the user set or by the names that people use."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from rec_pipeline.data.reading.table import Table
from rec_pipeline.errors import InputError

_SHOWN_NAMES = 30
_SUFFIX = re.compile(r"(?i):(token|float)(_seq)?$|\.\$\w+$")


class SchemaError(InputError):
    """A file lacks a column that is needed, or has several that could be it."""


class MissingColumn(SchemaError):
    """A setting names a column that the file lacks."""


@dataclass(frozen=True)
class Role:
    name: str
    """The setting that names the column is `{name}_column`."""
    tiers: tuple[str, ...]
    """Patterns for whole names in the form of `plain`, the surest first."""

    def rank(self, column: str) -> tuple[int, int] | None:
        """Lower is surer. A nested field may match by its last keys, and then ranks behind a whole name."""
        keys = column[-200:].rsplit(".", 3)
        forms = [plain(".".join(keys[start:])) for start in range(len(keys))]
        for tier, pattern in enumerate(self.tiers):
            for depth, form in enumerate(forms):
                if re.fullmatch(pattern, form):
                    return tier, depth
        return None

    def tier_of_ending(self, column: str) -> int | None:
        """The surest tier that the name's last words match."""
        parts = words(column[-200:])
        forms = ["".join(parts[start:]) for start in range(len(parts))]
        fitting = (
            tier for tier, own in enumerate(self.tiers) if any(re.fullmatch(own, form) for form in forms)
        )
        return next(fitting, None)

    def candidates(self, table: Table) -> list[str]:
        """The columns that could play the role, the surest first."""
        ranked = [(rank, name) for name in table.names if (rank := self.rank(name))]
        return [name for _, name in sorted(ranked)]


@lru_cache(4096)
def plain(name: str) -> str:
    """Lower-case letters and digits, without accents, RecBole's type or MongoDB's wrapper.

    >>> plain("User ID"), plain("item_id:token"), plain("user.$oid")
    ('userid', 'itemid', 'user')
    """
    name = _SUFFIX.sub("", name)
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def words(name: str) -> list[str]:
    """The parts of `plain`, as spaces, punctuation and capitals set them apart.

    >>> words("ti_orderid"), words("lastWatchDT:float")
    (['ti', 'orderid'], ['last', 'watch', 'dt'])
    """
    return list(filter(None, map(plain, re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", _SUFFIX.sub("", name)))))


def recognizer(chosen: Mapping[Role, str | None]) -> Callable[[str], bool]:
    """Whether a word names a column for one of the roles. A number names a position, not a header's cell."""
    names = {plain(name) for name in chosen.values() if name and not name.isdigit()}
    pattern = re.compile("|".join(tier for role in chosen for tier in role.tiers))

    @lru_cache(4096)
    def known(word: str) -> bool:
        forms = {plain(word), plain(word.rpartition(".")[2])} if len(word) < 100 else set()
        return any(form in names or pattern.fullmatch(form) for form in forms if form)

    return known


def find_column(table: Table, role: Role, chosen: str | None) -> str | None:
    """The column named `chosen`, or else the best fit; `None` if none fits."""
    if chosen is None:
        candidates = role.candidates(table)
        found = [name for name in candidates if role.rank(name) == role.rank(candidates[0])]
    else:
        found = _named(table, chosen, f"{table.section}.{role.name}_column")
    if len(found) > 1:
        raise ambiguous(table, role, found)
    return found[0] if found else None


def ambiguous(table: Table, role: Role, names: list[str]) -> SchemaError:
    remedy = f"{role.name}_column to one of them" if len(set(names)) > 1 else "names to tell them apart"
    either = " or ".join(map(repr, names))
    return SchemaError(f"In {table.uri}, the {role.name} could be {either}. Set {table.section}.{remedy}.")


def missing(table: Table, role: Role, reasons: str = "", otherwise: str = "") -> SchemaError:
    return SchemaError(
        f"{table.uri} has no {role.name} column.{reasons} {describe_columns(table)} "
        f"Set {table.section}.{role.name}_column{otherwise}."
    )


def named_column(table: Table, chosen: str, setting: str) -> str:
    """The column that a setting names, perhaps in another spelling."""
    if len(found := _named(table, chosen, setting)) > 1:
        raise SchemaError(f"In {table.uri}, {chosen!r} ({setting}) could be {' or '.join(map(repr, found))}.")
    return found[0]


def _named(table: Table, chosen: str, setting: str) -> list[str]:
    found = [name for name in table.names if name == chosen]
    found = found or [name for name in table.names if plain(name) == plain(chosen) != ""]
    if not found and not table.discover(chosen):
        raise MissingColumn(f"{table.uri} has no column {chosen!r} ({setting}). {describe_columns(table)}")
    return found or [chosen]


def require_column(table: Table, role: Role, chosen: str | None) -> str:
    if name := find_column(table, role, chosen):
        return name
    raise missing(table, role)


def require_single(table: Table, role: Role, name: str) -> None:
    if table.holds_lists(name):
        raise SchemaError(
            f"In {table.uri}, {name!r} holds lists, where a row has one {role.name}. "
            f"Set {table.section}.{role.name}_column to another column."
        )


def describe_columns(table: Table) -> str:
    names = table.names
    if not table.named:
        count = len(table.own_names)
        return (
            f"No header was found, so its {count} column{'s go' if count > 1 else ' goes'} by number, from 1 "
            f"(see {table.section}.header, .separator and .names)."
        )
    more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return f"Its columns are {', '.join(repr(name[:60]) for name in names[:_SHOWN_NAMES])}{more}."
