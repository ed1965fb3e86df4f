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
    if _wrapper(start):
        return True
    with suppress(ValueError, RecursionError):
        end = _DECODER.raw_decode(text)[1]
        return bool(re.search("[\r\n]", text[:end]) or re.match(r" *,? *\{", text[end:]))
    return bool("[" in opening or re.match(r"\{\s*[\r\n]", text))


def _wrapper(start: str) -> int:
    """The length of `{"orders": [`, if the text is one object around the list of its records."""
    if not (opening := re.match(r'[\ufeff\s]*(\{)\s*"[^"]+"\s*:\s*\[(?=\s*\{)', start)):
        return 0
    with suppress(ValueError, RecursionError):
        whole, end = _DECODER.raw_decode(start, opening.start(1))
        return opening.end() if len(whole) == 1 and not start[end:].strip() else 0
    return opening.end() if "\n" not in start.strip() or "\n" in opening[0].strip() else 0


def _next_value(text: str, start: int) -> int:
    return between.end() if (between := _BETWEEN.match(text, start)) else start


class JsonValues:
    """Reads like a text file that has each value on a line of its own."""

    def __init__(self, file: TextIO, uri: str, longest: int) -> None:
        self._file, self._uri, self._longest = file, uri, longest
        self._rest, self._count = "", 0
        self._in_array = self._wrapped = False

    def read(self, characters: int) -> str:
        """Whole lines, of about that many characters."""
        while more := self._file.read(max(characters, len(self._rest))):
            if not (self._count or self._rest) and (wrapper := _wrapper(more[: 2**16])):
                more, self._wrapped = more[wrapper - 1 :], True
            if lines := self._take_values(self._rest + more):
                return "".join(f"{line}\n" for line in lines)
            if len(self._rest) > self._longest:
                raise self._error(f"is not valid, or longer than the limit of {self._longest:,} characters.")
        if not self._ends_well():
            raise self._error("is not valid, or the file is cut short.")
        return ""

    def _ends_well(self) -> bool:
        if not self._wrapped:
            return _next_value(self._rest, 0) == len(self._rest) and ("]" in self._rest or not self._in_array)
        try:
            return bool(_DECODER.decode('{"": [' + self._rest))
        except (ValueError, RecursionError):
            return False

    def _take_values(self, text: str) -> list[str]:
        """Spaces take the place of what stood before each, so that the file's size can still be judged."""
        lines, done = [], 0
        while (start := _next_value(text, done)) < len(text):
            if self._wrapped and "]" in text[done:start]:
                break  # What follows the list says how many pages there are, or the like.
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
