"""A JSON array, or objects that are indented over several lines, as the lines of JSON Lines."""

import json
import re
from contextlib import suppress
from typing import TextIO

from rec_pipeline.data.reading.table import TOO_DEEP
from rec_pipeline.errors import InputError

_DECODER = json.JSONDecoder(parse_int=str)
_BETWEEN = re.compile(r"(?:[\s,\[\]\ufeff]++|```\w*|(?://|#)[^\r\n]*[\r\n])*+")
"""What can stand around the values: also code fences and comments."""


def needs_lines(start: str) -> bool:
    """Whether a text begins with JSON objects that do not each stand on one line."""
    opening, text = start[: _next_value(start, 0)], start[_next_value(start, 0) :]
    if not text.startswith("{"):
        return False
    with suppress(ValueError, RecursionError):
        end = _DECODER.raw_decode(text)[1]
        return bool(re.search("[\r\n]", text[:end]) or re.match(r" *,? *\{", text[end:]))
    return bool("[" in opening or re.match(r"\{\s*[\r\n]", text))


def _next_value(text: str, start: int) -> int:
    return between.end() if (between := _BETWEEN.match(text, start)) else start


class JsonValues:
    """Reads like a text file that has each value on a line of its own."""

    def __init__(self, file: TextIO, uri: str, longest: int) -> None:
        self._file, self._uri, self._longest = file, uri, longest
        self._rest, self._count, self._in_array = "", 0, False

    def read(self, characters: int) -> str:
        """Whole lines, of about that many characters."""
        while more := self._file.read(max(characters, len(self._rest))):
            if lines := self._take_values(self._rest + more):
                return "".join(f"{line}\n" for line in lines)
            if len(self._rest) > self._longest:
                raise self._error(f"is not valid, or longer than the limit of {self._longest:,} characters.")
        if _next_value(self._rest, 0) < len(self._rest) or (self._in_array and "]" not in self._rest):
            raise self._error("is not valid, or the file is cut short.")
        return ""

    def _take_values(self, text: str) -> list[str]:
        """Spaces take the place of what stood before each, so that the file's size can still be judged."""
        lines, done = [], 0
        while (start := _next_value(text, done)) < len(text):
            try:
                end = _DECODER.raw_decode(text, start)[1]
            except ValueError:
                break
            except RecursionError:
                raise self._error(f"has {TOO_DEEP}") from None
            self._in_array |= not self._count and "[" in text[:start]
            lines.append(" " * (start - done) + text[start:end].replace("\n", " "))
            done, self._count = end, self._count + 1
        self._rest = text[done:]
        return lines

    def _error(self, problem: str) -> InputError:
        return InputError(f"In {self._uri}, JSON value number {self._count + 1:,} {problem}")
