"""Progress reports of long-running work, passed to any listeners.

The library reports; the terminal draws bars, and a rank forwards the updates to its launcher.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Update:
    """`done` of `total` units of a stage are finished. Work that ends early reports `done == total`."""

    stage: str
    done: int
    total: int
    note: str = ""
    may_end_early: bool = False


_listeners: list[Callable[[Update], None]] = []


def report(stage: str, done: int, total: int, note: str = "", may_end_early: bool = False) -> None:
    for listener in _listeners:
        listener(Update(stage, done, total, note, may_end_early))


@contextmanager
def listening(listener: Callable[[Update], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
