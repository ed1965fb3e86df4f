"""The sources and sequence encoders that installed packages register through entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from rec_pipeline.errors import InputError

Kind = Literal["source", "encoder"]


@cache
def installed(kind: Kind) -> dict[str, list[EntryPoint]]:
    """By name, in alphabetical order. Nothing is imported."""
    found = entry_points(group=_group(kind))
    return {name: list(found.select(name=name)) for name in sorted(found.names)}


def find_plugin(kind: Kind, name: str) -> EntryPoint:
    if not (found := installed(kind).get(name)):
        raise InputError(
            f"The {kind} {name!r} is not installed: no package has that entry point in {_group(kind)}. "
            f"Install its package wherever the model is trained or used. Installed: {_names(kind)}."
        )
    if len(targets := sorted({one.value for one in found})) > 1:
        raise InputError(f"Several packages register the {kind} {name!r}: {' and '.join(targets)}.")
    return found[0]


def load_plugin(kind: Kind, name: str) -> Any:
    """The registered class, which has a `version`."""
    point = find_plugin(kind, name)
    try:
        loaded = point.load()
    except Exception as error:
        raise InputError(
            f"The {kind} {name!r} cannot be imported from {point.value}. {type(error).__name__}: {error}"
        ) from error
    if not isinstance(loaded, type) or not isinstance(getattr(loaded, "version", None), int | str):
        raise InputError(f"The {kind} {name!r} ({point.value}) must be a class with a `version`, such as 1.")
    return loaded


def _group(kind: Kind) -> str:
    return f"rec_pipeline.{kind}s"


def _names(kind: Kind) -> str:
    return ", ".join(installed(kind)) or "none"
