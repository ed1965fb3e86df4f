"""Makes each entry of a block of lines one row in strict CSV, so that a stray quote costs one row only."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.layout import RARE_IN_TEXT
from rec_pipeline.data.reading.table import matches
from rec_pipeline.data.reading.text import MAX_LINE


@dataclass(frozen=True)
class Records:
    texts: pa.StringArray
    """For each line, the whole row that begins on it."""
    begins: np.ndarray
    """Whether a row begins on the line."""
    broken: np.ndarray
    """Whether the line has a quote that is never closed."""
    finished: int
    """The lines from here on belong to a row that goes on in the next block."""


def join_quoted(lines: pa.StringArray, delimiter: str, width: int, last: bool) -> Records:
    """Rows that are strict and on one line, as nearly all are, are not touched."""
    mark = f"\\x{ord(delimiter):02x}"
    field = f'(?:"(?:[^"]|"")*" *|(?: *[^ "{mark}][^{mark}]*)| *)'
    if delimiter == " ":
        field = '(?:"(?:[^"]|"")*"|[^ "][^ ]*|)'
    odd = np.flatnonzero(~matches(lines, f"^{field}(?:{mark}{field})*\\n$"))
    begins, broken, rewritten = (np.full(len(lines), value) for value in (True, False, False))
    parser = _Parser(lines.to_pylist() if len(odd) else [], delimiter, width, last)
    rows, finished = [], len(lines)
    for start in odd.tolist():
        if not begins[start]:
            continue
        try:
            cells, length = parser.row_at(start)
        except _Unfinished:
            finished = start
            break
        if cells is None:
            begins[start], broken[start] = False, True
            continue
        begins[start + 1 : start + length], rewritten[start] = False, True
        rows.append(delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n")
    if rows:
        lines = pc.replace_with_mask(lines, pa.array(rewritten), pa.array(rows, pa.string()))
    begins[finished:] = False
    return Records(lines, begins, broken, finished)


class _Unfinished(Exception):
    """A quote is still open where the block ends."""


@dataclass
class _Parser:
    lines: list[str]
    delimiter: str
    width: int
    last: bool
    searched: int = 0
    """The search for a closing quote has come to this line, and is not made again from those before it."""

    def row_at(self, start: int) -> tuple[list[str] | None, int]:
        """The cells of the row that begins on that line, and its number of lines."""
        # Tabs are not in texts, so their writers seldom quote, and two whole rows are no quoted field.
        unquoted = self.delimiter in RARE_IN_TEXT
        whole = [line.count(self.delimiter) == self.width - 1 for line in self.lines[start : start + 2]]
        alone = start < self.searched or (unquoted and whole == [True, True])
        # Spark and MySQL write a quote inside quotes as \" and not as "".
        has_backslash = '\\"' in self.lines[start]
        for escape in (None, "\\") if has_backslash else (None,):
            reader = csv.reader(
                [self.lines[start]] if alone else self._lines_from(start),
                delimiter=self.delimiter,
                escapechar=escape,
                skipinitialspace=self.delimiter != " ",
                strict=True,
            )
            try:
                cells = next(reader)
            except csv.Error:
                cells = []
            if len(cells) == self.width or (cells and reader.line_num == 1 and not has_backslash):
                return cells, reader.line_num
            self.searched = max(self.searched, start + reader.line_num - 1)
        # Some writers never quote, and a title may still begin with one: "Heroes" and other songs.
        cells = self.lines[start].removesuffix("\n").split(self.delimiter)
        if not whole[0] or (not unquoted and any(cell.count('"') % 2 for cell in cells)):
            return None, 1
        return [_unquoted(cell) for cell in cells], 1

    def _lines_from(self, start: int) -> Iterator[str]:
        """Besides the limit here, the csv module gives up on a field of more than 131,072 characters."""
        characters = 0
        for index in range(start, len(self.lines)):
            if characters > MAX_LINE:
                return
            characters += len(self.lines[index])
            yield self.lines[index]
        if not self.last:
            raise _Unfinished


def _unquoted(cell: str) -> str:
    inner = cell.strip()
    return inner[1:-1].replace('""', '"') if inner.startswith('"') and inner.endswith('"') else cell
