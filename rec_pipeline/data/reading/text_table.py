"""What the readers of text formats have in common."""

from collections.abc import Iterator

from rec_pipeline.data.reading.table import Table
from rec_pipeline.data.reading.text import Block, TextFile


class TextTable(Table):
    def __init__(self, text: TextFile, uri: str, section: str, format: str) -> None:
        super().__init__(uri, section)
        self._text = text
        self.detected = {"format": format, "compression": text.compression, "encoding": text.encoding}

    def lines(self) -> Iterator[str]:
        """All of the file's, from the first."""
        line = 1
        for block in self._blocks(0):
            yield from ["\n"] * (block.first_line - line) + block.lines.to_pylist()
            line = block.first_line + len(block.lines)

    def _blocks(self, skip: int) -> Iterator[Block]:
        """The lines after the first `skip`."""
        for block in self._text.blocks():
            if line := self._text.first_stray_line:
                self.detected["encoding"] = "cp1252"
                self.warn(
                    f"bytes that are not UTF-8, first in line {line}, were read as Windows-1252. "
                    f"If that is wrong, set {self.section}.encoding."
                )
            above = max(skip + 1 - block.first_line, 0)
            if above < len(block.lines):
                yield Block(block.lines[above:], block.first_line + above, block.share_read)
