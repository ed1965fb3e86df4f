"""A text file as blocks of numbered UTF-8 lines, whatever its compression, encoding and line ends."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes

from rec_pipeline.config.source import TableSettings
from rec_pipeline.data.reading.json_values import JsonValues, needs_lines
from rec_pipeline.data.reading.unpacking import compression_of, unpacked
from rec_pipeline.errors import InputError

MAX_LINE = 16 * 2**20
"""In characters."""
FREE_EXPANSION = 128 * 2**20
"""Up to this many bytes, a file may unpack to any multiple of its size."""
FIRST_BLOCK = 2**18
"""Characters. Detection reads only the first block, so it is small."""
BLOCK = 2**22

_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_OTHER_FORMATS = {
    b"PAR1": "a compressed Parquet file. Unpack it",
    b"ARROW1": "an Arrow file. Export it as Parquet",
    b"Obj\x01": "an Avro file. Export it as Parquet",
    b"SQLite format": "an SQLite database. Export the table as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook. Save the sheet as CSV",
    b"%PDF": "a PDF document",
    b"<?xml": "an XML document",
    b"<!DOCTYPE": "a web page, maybe from a failed download",
    b"<html": "a web page, maybe from a failed download",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}
_STRAY_BYTES = re.compile("[\udc80-\udcff]+")


@dataclass(frozen=True)
class Block:
    lines: pa.StringArray
    """Each ends in a line feed."""
    first_line: int
    share_read: float

    @property
    def numbers(self) -> np.ndarray:
        return self.first_line + np.arange(len(self.lines))


class TextFile:
    def __init__(self, path: Path, uri: str, settings: TableSettings, section: str) -> None:
        self._path, self._uri, self._settings, self._section = path, uri, settings, section
        with path.open("rb") as file:
            self.compression = compression_of(file.read(8))
        with self._open() as (packed, stream):
            start = stream.read(2**16)
            # Unpacking is much quicker than parsing, so a bomb is looked for first.
            size = 0
            while self.compression and packed.tell() * settings.max_expansion <= FREE_EXPANSION:
                if not (piece := stream.read(2**20)):
                    break
                size += len(piece)
                self._limit_expansion(size, packed.tell())
        self.encoding = settings.encoding or self._detect_encoding(start)
        may_be_json = settings.format != "csv" and not settings.skip_rows
        self._as_json_lines = may_be_json and needs_lines(start.decode(self.encoding, "ignore"))
        self.first_stray_line: int | None = None
        """The first line so far with a byte that is not UTF-8, and was taken for Windows-1252."""
        self.head: list[str] = next((block.lines[:2000].to_pylist() for block in self.blocks()), [])
        """The first lines."""

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        with self._path.open("rb") as file, unpacked(file, self.compression, self._uri) as stream:
            yield file, stream

    def _detect_encoding(self, start: bytes) -> str:
        for mark, what in _OTHER_FORMATS.items():
            if start.startswith(mark):
                raise InputError(f"{self._uri} cannot be read: it is {what}.")
        if start[257:263] in (b"ustar\0", b"ustar "):
            raise InputError(f"{self._uri} cannot be read: it is a tar archive. Unpack it.")
        if re.match(rb"\xff\xfe|\xfe\xff|[^\0]{0,63}\0", start):
            # Only a few words, as rows of ids pass for no text at all. The first cut may split a character.
            guesses = (from_bytes(start[:end], threshold=1, cp_isolation=_ENCODINGS) for end in (64, 62))
            if (found := next(filter(None, guesses), None)) and found[0].encoding not in _ENCODINGS[:2]:
                return codecs.lookup(found[0].encoding).name
        if len(re.findall(rb"[\x02-\x08\x0e-\x19]", start)) > len(start) / 50:
            raise InputError(f"{self._uri} cannot be read: it is neither text nor Parquet.")
        # Western text has an accent here and there. Other scripts have whole words of such bytes.
        # charset_normalizer mistakes the one for the other in short ids.
        whole_lines = start.rpartition(b"\n")[0] or start
        words = re.findall(r"[^\0-\x7f]+", whole_lines.decode(errors="surrogateescape"))
        stray = [word for word in words if _STRAY_BYTES.search(word)]
        if sum(len(word) > 2 for word in stray) > len(words) / 2:
            raise InputError(
                f"{self._uri} is neither UTF-8 nor Western European text. Set {self._section}.encoding, "
                "for example to cp1251, shift_jis, gb18030 or euc_kr."
            )
        return "utf-8"

    def blocks(self) -> Iterator[Block]:
        lenient = self._settings.encoding is None and self.encoding == "utf-8"
        size = max(self._path.stat().st_size, 1)
        line, unpacked_bytes = 1, 0
        with self._open() as (file, stream):
            reader = io.TextIOWrapper(stream, self.encoding, "surrogateescape" if lenient else "strict")
            values = JsonValues(reader, self._uri, MAX_LINE) if self._as_json_lines else None
            read = values.read if values else lambda count: reader.read(count) + reader.readline(MAX_LINE + 1)
            while text := self._read_lines(read, BLOCK if unpacked_bytes else FIRST_BLOCK, line):
                # Files that were joined with `cat` have a byte-order mark at each seam.
                text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
                data = self._as_utf8(text, line)
                unpacked_bytes += len(data)
                self._limit_expansion(unpacked_bytes, file.tell())
                if text.isspace():
                    line += data.count(b"\n")
                    continue
                ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
                offsets = np.concatenate([[0], ends]).astype(np.int32)
                lines = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(data))
                yield Block(lines, line, min(file.tell() / size, 1))
                line += len(lines)

    def _limit_expansion(self, unpacked_bytes: int, packed_bytes: int) -> None:
        if unpacked_bytes > max(FREE_EXPANSION, self._settings.max_expansion * packed_bytes):
            raise InputError(
                f"{self._uri} unpacks to more than {self._settings.max_expansion} times its size. "
                f"If that is as it should be, raise {self._section}.max_expansion."
            )

    def _read_lines(self, read: Callable[[int], str], characters: int, line: int) -> str:
        try:
            text = read(characters)
        except UnicodeError as error:
            raise InputError(
                f"{self._uri} is not {self.encoding} text, at or after line {line} ({error}). "
                f"Set {self._section}.encoding to the encoding that it was written in."
            ) from None
        if text and not text.endswith("\n"):
            text += "\n"
        if len(text) - text.rfind("\n", 0, -1) - 2 > MAX_LINE:
            line += text.count("\n") - 1
            raise InputError(
                f"{self._uri}, line {line}: longer than the limit of {MAX_LINE:,} characters. "
                "Each row or JSON object must stand on a line of its own."
            )
        return text

    def _as_utf8(self, text: str, line: int) -> bytes:
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            self.first_stray_line = self.first_stray_line or line + text.count("\n", 0, error.start)
            return _STRAY_BYTES.sub(_as_western, text).encode(errors="replace")


def _as_western(stray: re.Match[str]) -> str:
    """Windows-1252, and Latin-1 for the five bytes that it leaves open, so that no two ids become one."""
    data = stray[0].encode(errors="surrogateescape")
    return "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in data)
