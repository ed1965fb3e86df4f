"""Finds the separator, the title rows and the header of a text table from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.source import TableSettings
from rec_pipeline.data.reading.table import MAX_COLUMNS

UNIT_SEPARATOR = "\x1f"
_SEPARATORS = ("::", "\t", "\x01", ";", "|", ",", UNIT_SEPARATOR)
RARE_IN_TEXT = ("::", "\t", "\x01")
_SAMPLE_ROWS = 200
_TRIM = (r"^[ \t]+|[ \t]+(\n)", r"\1")
_DATE_AND_TIME = (r"(\d{4}-\d\d-\d\d) (\d\d:\d\d)", r"\1T\2")
_PADDED = (
    ("aligned", "\t", (_TRIM, (r"[ \t]{2,}", "\t"))),
    ("spaces", " ", (_TRIM, (r"[ \t]+", " "))),
    ("spaces", " ", (_TRIM, _DATE_AND_TIME, (r"[ \t]+", " "))),
)
"""Columns that are padded with spaces: the separator's name, its delimiter, and the rewrites that give it."""
SPACED = (" ", "aligned", "spaces")
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d\s.,:/+TZeE-]*(UTC|[AP]M)?")


@dataclass(frozen=True)
class Layout:
    separator: str
    quoted: bool
    skip_rows: int
    """Lines above the header, or above the data if there is no header."""
    header: list[str] | None
    data_start: int
    """Lines above the data."""
    width: int
    delimiter: str
    """The one byte that takes the separator's place, since CSV parsers accept no more."""
    rewrites: tuple[tuple[str, str], ...] = ()

    def with_delimiters(self, lines: pa.StringArray) -> pa.StringArray:
        if self.rewrites or self.separator == self.delimiter:
            return _rewritten(lines, self.rewrites)
        return pc.replace_substring(lines, self.separator, self.delimiter)


@dataclass(frozen=True)
class _Row:
    start: int
    end: int
    cells: list[str]

    @property
    def has_values(self) -> bool:
        return any(_NUMBER_OR_DATE.fullmatch(cell) for cell in self.cells)


class _Score(NamedTuple):
    """How well a separator fits. Earlier fields count for more."""

    known_names: int
    even: bool
    rare_in_text: bool
    evenness: float
    """The share of the rows that have the table's width."""
    width: int


def detect_layout(head: list[str], settings: TableSettings, known: Callable[[str], bool]) -> Layout | None:
    """`known` says whether a word is a column name that the caller looks for. `None` if there are no rows."""
    if settings.separator in SPACED[1:]:
        padded = _try_padded(head, settings, known)
        return padded and padded[1]
    separators = [settings.separator] if settings.separator else _SEPARATORS
    text = "".join(head[: _SAMPLE_ROWS + (settings.skip_rows or 0)])
    present = [separator for separator in separators if separator in text]
    tried = [attempt for separator in present if (attempt := _try(separator, head, settings, known))]
    tables = [(score, layout) for score, layout in tried if layout.width > 1]
    if not settings.separator and not any(score.known_names and score.even for score, _ in tables):
        # A space is in most tables and in some ids, so it is the last resort and has to show more.
        padded = _try_padded(head, settings, known) if re.search(r"[ \t]{2}", text) else None
        spaced = filter(None, [padded, None if tables else _try(" ", head, settings, known)])
        for score, layout in sorted(spaced, key=lambda table: table[0][:4], reverse=True):
            shows_more = score.known_names > 1 or (score.width > 2 and not tables)
            if shows_more and score.evenness > 0.5 and all(score[:2] > other[:2] for other, _ in tables):
                return layout
    has_header = any(score.known_names > 1 for score, _ in tables)
    single = None if has_header else _try(settings.separator or ",", head, settings, known)
    if single and single[1].width == 1 and (single[0].known_names or not tables):
        tables.append(single)
    return max(tables, key=lambda table: table[0])[1] if tables else None


def _try_padded(
    head: list[str], settings: TableSettings, known: Callable[[str], bool]
) -> tuple[_Score, Layout] | None:
    lines, tried = pa.array(head[: _SAMPLE_ROWS + (settings.skip_rows or 0)], pa.string()), []
    for name, delimiter, rewrites in _PADDED:
        if settings.separator in (None, name) and (
            found := _try(delimiter, _rewritten(lines, rewrites).to_pylist(), settings, known)
        ):
            score, layout = found
            tried.append(
                (score._replace(rare_in_text=False), replace(layout, separator=name, rewrites=rewrites))
            )
    return max(tried, key=lambda table: (table[0].width > 1, *table[0][:4]), default=None)


def _rewritten(lines: pa.StringArray, rewrites: tuple[tuple[str, str], ...]) -> pa.StringArray:
    for pattern, replacement in rewrites:
        lines = pc.replace_substring_regex(lines, pattern, replacement)
    return lines


def _delimiter(separator: str) -> str:
    return separator if len(separator.encode()) == 1 else UNIT_SEPARATOR


def _try(
    separator: str, head: list[str], settings: TableSettings, known: Callable[[str], bool]
) -> tuple[_Score, Layout] | None:
    quoted = separator != "::" if settings.quoted is None else settings.quoted
    rows = _split(head, settings.skip_rows or 0, separator, quoted)
    if not rows:
        return None
    header = _find_header(rows, settings, known)
    data = [row for row in rows if header is None or row.start >= header.end]
    width = _width(header, data)
    evenness = sum(len(row.cells) == width for row in data) / len(data) if data else 1
    if header is None:
        # Without a header, a title cannot be told from a bad row, so it is left to be rejected.
        start = settings.skip_rows or 0
        layout = Layout(separator, quoted, start, None, start, width, _delimiter(separator))
    else:
        cells = (header.cells + [""] * width)[:width]
        layout = Layout(separator, quoted, header.start, cells, header.end, width, _delimiter(separator))
    names = sum(map(known, layout.header or []))
    even = evenness > 0.9
    return _Score(names, even, even and separator in RARE_IN_TEXT, evenness, width), layout


def _split(head: list[str], skip: int, separator: str, quoted: bool) -> list[_Row]:
    """The first rows that hold anything. A quote that is not closed ends with its line."""
    delimiter = _delimiter(separator)
    lines = [line.replace(separator, delimiter) for line in head[: skip + _SAMPLE_ROWS]]
    rows, start = [], skip
    while start < len(lines):
        cells, length = lines[start].split(delimiter, MAX_COLUMNS), 1
        if quoted and '"' in lines[start]:
            reader = csv.reader(
                lines[start:], delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True
            )
            try:
                cells, length = next(reader), reader.line_num
            except csv.Error:
                with suppress(csv.Error):
                    cells = next(csv.reader([lines[start]], delimiter=delimiter, skipinitialspace=True))
        if any(cells := [cell.strip() for cell in cells[: MAX_COLUMNS + 1]]):
            rows.append(_Row(start, start + length, cells))
        start += length
    return rows


def _usual_width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _find_header(rows: list[_Row], settings: TableSettings, known: Callable[[str], bool]) -> _Row | None:
    if settings.header is False:
        return None
    if settings.header and settings.skip_rows is not None:
        return rows[0]
    width = _usual_width(rows)
    best, most = None, 1
    for row in rows if settings.skip_rows is None else rows[:1]:
        names = sum(map(known, row.cells))
        if names > most and (names > 2 or not row.has_values):
            best, most = row, names
        elif width > 2 and row.has_values and len(row.cells) == width and all(row.cells):
            break
    if best:
        return best
    # A spreadsheet pads its title with separators, so a title is a row that is mostly empty.
    filled = width if any(any(row.cells[width - 1 :]) for row in rows) else width - 1
    full = (row for row in rows if len(row.cells) >= filled and 2 * sum(map(bool, row.cells)) > width)
    first = next(full, rows[0])
    above = rows[: rows.index(first)]
    if settings.header:
        return first
    if first.has_values or any(row.has_values and len(row.cells) == width for row in above):
        return None
    if any(map(known, first.cells)):
        return first
    below = [row for row in rows if row.start > first.start]
    return first if width > 1 and 2 * sum(row.has_values for row in below) > len(below) else None


def _width(header: _Row | None, data: list[_Row]) -> int:
    """The header's width, unless it differs from the rows' only by separators at the end."""
    if header is None:
        return _usual_width(data)
    named, usual = len(header.cells), _usual_width(data or [header])
    beyond = [
        row.cells[min(named, usual) :] for row in [header, *data] if len(row.cells) == max(named, usual)
    ]
    return named if any(map(any, beyond)) else usual
