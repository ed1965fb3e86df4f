"""Tables as models declare them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TableSpec:
    """A table as a model declares it, without memory behind it."""

    name: str
    rows: int
    width: int
    deviation: float
    """The standard deviation of the initial weights."""
    features: tuple[str, ...] = ()
    """The features whose bags of ids are pooled from it. Empty for single rows. See `tables.bags`."""
    weighted: bool = False
    collection: str = ""
    """Pooled tables in the same collection are looked up together, and share a learning rate."""


def by_collection(specs: Sequence[TableSpec]) -> dict[str, list[TableSpec]]:
    """A table of single rows is a collection by itself."""
    members: dict[str, list[TableSpec]] = {}
    for spec in specs:
        members.setdefault(spec.collection or spec.name, []).append(spec)
    return members


@dataclass(frozen=True)
class Shard:
    """A line of the sharding plan."""

    table: str
    type: str
    ranks: list[int]
    bytes: int
    """Of weights and optimizer state, over all of those ranks."""
