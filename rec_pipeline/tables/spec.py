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
    """Of the normal distribution that the first weights come from."""
    features: tuple[str, ...] = ()
    """Those whose bags of ids are pooled from it; none if it gives single rows. See `tables.bags`."""
    weighted: bool = False
    collection: str = ""
    """Pooled tables that name the same one are looked up together, and learn at one rate."""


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
