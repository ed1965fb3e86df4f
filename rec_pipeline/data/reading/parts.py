"""An export in several files, of which only the first has the header."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from posixpath import dirname

from rec_pipeline.data.reading.table import Table


class PartHeaders:
    """Gives a text table without a header that of the nearest earlier file, if it fits."""

    def __init__(self, uris: Sequence[str], open: Callable[[str], AbstractContextManager[Table]]) -> None:
        self._uris, self._open = list(uris), open
        self._header = cache(self._read_header)

    def name_columns(self, table: Table) -> None:
        if table.named or table.uri not in self._uris[1:]:
            return
        earlier = self._uris[: self._uris.index(table.uri)]
        siblings = [uri for uri in earlier if dirname(uri) == dirname(table.uri)]
        # Of a log without any header, the earlier files are not all opened again each night.
        if not any(map(self._header, [*siblings[:1], earlier[0]])):
            return
        separator, names = next(filter(None, map(self._header, reversed(earlier))))
        if (separator, len(names)) == (table.detected["separator"], len(table.own_names)):
            table.own_names, table.named = list(names), True

    def _read_header(self, uri: str) -> tuple[object, list[str]] | None:
        with self._open(uri) as table:
            return (table.detected["separator"], table.own_names) if table.detected.get("header") else None
