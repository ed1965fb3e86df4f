"""CSV and its relatives: tabs, semicolons, MovieLens' `::`, RecBole's typed headers."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rec_pipeline.config.source import TableSettings
from rec_pipeline.data.reading.layout import Layout, detect_layout
from rec_pipeline.data.reading.quoting import join_quoted
from rec_pipeline.data.reading.table import REJECTS, Batch, content, flags, matches
from rec_pipeline.data.reading.text import Block, TextFile
from rec_pipeline.data.reading.text_table import TextTable
from rec_pipeline.errors import InputError

PADDING = " \t\0\u00a0\ufeff"
_BLANK = ' \t\n\0\x1a"`-+='
"""What an empty row may consist of, besides separators: also DOS's end mark, code fences and rules."""
_ROW_COUNT = r"^\(\d+ rows?( affected)?\)\s*$"
"""What psql and sqlcmd print below a table."""


class DelimitedTable(TextTable):
    """Every value is text, without the spaces around it. Rows that hold nothing are no rows."""

    def __init__(
        self, text: TextFile, uri: str, section: str, settings: TableSettings, known: Callable[[str], bool]
    ) -> None:
        super().__init__(text, uri, section, "csv")
        layout = detect_layout(text.head, settings, known)
        if layout is None:
            blocks = self._blocks(skip=settings.skip_rows or 0)
            if any(matches(block.lines, r"[\pL\pN]").any() for block in blocks):
                raise InputError(f"{uri} has no rows near its start. Remove the lines above the table.")
            return
        if settings.names and len(settings.names) != layout.width:
            raise InputError(
                f"{section}.names has {len(settings.names)} names, and {uri} has {layout.width} columns."
            )
        self.limit_columns(layout.width)
        self._layout: Layout = layout
        self.named = bool(settings.names or layout.header)
        given = settings.names or layout.header or [""] * layout.width
        self.own_names = [name or str(number) for number, name in enumerate(given, 1)]
        if settings.skip_rows is None and any(map(str.isalnum, "".join(text.head[: layout.skip_rows]))):
            self.warn(
                f"the lines above the header in line {layout.skip_rows + 1} were passed over as a title. "
                f"Set {section}.skip_rows to {layout.skip_rows} to confirm that."
            )
        self.detected |= {
            "separator": layout.separator,
            "skip_rows": layout.skip_rows,
            "header": layout.header is not None,
        }

    @property
    def title_lines(self) -> int:
        """How many lines stand above the header."""
        return self._layout.skip_rows

    def _read(self, names: list[str]) -> Iterator[Batch]:
        layout = self._layout
        rest = Block(pa.array([], pa.string()), 1, 1.0)
        for block in self._blocks(skip=layout.data_start):
            block = Block(layout.with_delimiters(block.lines), block.first_line, block.share_read)
            if len(rest.lines):
                block = Block(pa.concat_arrays([rest.lines, block.lines]), rest.first_line, block.share_read)
            batch, finished = self._read_block(block, names, last=False)
            rest = Block(block.lines[finished:], block.first_line + finished, 1.0)
            yield batch
        if len(rest.lines):
            yield self._read_block(rest, names, last=True)[0]

    def _read_block(self, block: Block, names: list[str], last: bool) -> tuple[Batch, int]:
        """The block's rows, and the number of lines that they take."""
        layout, texts, numbers = self._layout, block.lines, block.numbers
        wanted = ~self._repeated_headers(texts)
        rejects, finished = [REJECTS.empty_table()], len(texts)
        if layout.quoted and b'"' in content(texts).to_pybytes():
            records = join_quoted(texts, layout.delimiter, layout.width, last)
            broken = records.broken
            rejects.append(self.reject(numbers[broken], "a quote is not closed", texts.filter(broken)))
            texts, finished = records.texts, records.finished
            wanted &= records.begins
        wanted &= flags(pc.not_equal(pc.ascii_ltrim(texts, _BLANK + layout.delimiter), ""))
        wanted[-3:] &= ~matches(texts[-3:], _ROW_COUNT)
        if not wanted.all():
            texts, numbers = texts.filter(wanted), numbers[wanted]
        columns, widths = self._split(texts, names)
        if widths:
            uneven = np.array(list(widths))
            reasons = [f"{width} fields where {layout.width} are expected" for width in widths.values()]
            shown = pc.replace_substring(
                texts.take(uneven), layout.delimiter, " " if layout.rewrites else layout.separator
            )
            rejects.append(self.reject(numbers[uneven], reasons, shown))
            numbers = np.delete(numbers, uneven)
        return Batch(columns, numbers, block.share_read, pa.concat_tables(rejects)), finished

    def _repeated_headers(self, lines: pa.StringArray) -> np.ndarray:
        """Files that were joined with `cat` have their header more than once."""
        layout = self._layout
        if layout.header is None:
            return np.zeros(len(lines), bool)
        header = layout.with_delimiters(pa.array([self._text.head[layout.skip_rows]]))[0]
        repeated = flags(pc.equal(lines, header))
        if repeated.any():
            self.warn("the header is repeated among the rows, and was passed over there.")
        return repeated

    def _split(self, rows: pa.StringArray, names: list[str]) -> tuple[dict[str, pa.Array], dict[int, int]]:
        """The columns of the rows of the right width, and the width of each other row by its index."""
        if not len(rows):
            return dict.fromkeys(names, rows), {}
        widths = {}

        def note(row: csv.InvalidRow) -> str:
            widths[row.number - 1] = row.actual_columns
            return "skip"

        keys = {name: str(self.own_names.index(name)) for name in names}
        data = content(rows)
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                column_names=[str(index) for index in range(self._layout.width)],
                block_size=len(data) + 1,
                use_threads=False,  # With threads, a bad row does not know its number.
            ),
            csv.ParseOptions(
                delimiter=self._layout.delimiter,
                quote_char=self._layout.quoted and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(keys.values(), pa.string()),
                include_columns=list(keys.values()),
                check_utf8=False,
            ),
        )
        return {
            name: pc.utf8_trim(table[key].combine_chunks(), PADDING) for name, key in keys.items()
        }, widths
