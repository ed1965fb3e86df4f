"""Makes each entry of a block of lines one row in strict CSV, so that a stray quote costs one row only."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.table import matches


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
    begins, broken, rewritten = (
        np.ones(len(lines), bool),
        np.zeros(len(lines), bool),
        np.zeros(len(lines), bool),
    )
    texts = lines.to_pylist() if len(odd) else []
    rows, finished = [], len(lines)
    for start in odd.tolist():
        if not begins[start]:
            continue
        try:
            cells, length = _parse(texts, start, delimiter, width, last)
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


def _parse(
    texts: list[str], start: int, delimiter: str, width: int, last: bool
) -> tuple[list[str] | None, int]:
    """The cells of the row that begins at `start`, and its number of lines."""

    def lines() -> Iterator[str]:
        # The csv module gives up on a field of more than 131,072 characters, which bounds the search.
        yield from (texts[index] for index in range(start, len(texts)))
        if not last:
            raise _Unfinished

    # Spark and MySQL write a quote inside quotes as \" and not as "".
    for escape in (None, "\\") if '\\"' in texts[start] else (None,):
        reader = csv.reader(
            lines(), delimiter=delimiter, escapechar=escape, skipinitialspace=delimiter != " ", strict=True
        )
        try:
            cells = next(reader)
        except csv.Error:
            continue
        if len(cells) == width or (reader.line_num == 1 and '\\"' not in texts[start]):
            return cells, reader.line_num
    # Some writers never quote, and a title may still begin with one: "Heroes" and other songs.
    cells = texts[start].removesuffix("\n").split(delimiter)
    if len(cells) != width or any(cell.count('"') % 2 for cell in cells):
        return None, 1
    return [_unquoted(cell) for cell in cells], 1


def _unquoted(cell: str) -> str:
    inner = cell.strip()
    return inner[1:-1].replace('""', '"') if inner.startswith('"') and inner.endswith('"') else cell
