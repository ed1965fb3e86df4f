"""JSON Lines: one object a line, with nested fields named by their path."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.source import TableSettings
from rec_pipeline.data.reading.json_fields import FieldPath, FieldReader, find_fields
from rec_pipeline.data.reading.table import MAX_NESTING, TOO_DEEP, Batch, flags, matches
from rec_pipeline.data.reading.text import TextFile
from rec_pipeline.data.reading.text_table import TextTable
from rec_pipeline.errors import InputError

_SAMPLE_RECORDS = 500
_FURTHER_RECORDS = 20
_AROUND_OBJECTS = "[], \t\n\0"
"""With these taken off, an array that has one object on each line is JSON Lines."""
_NO_RECORD = r"^(```\w*|(#|//)[^{]*)$"
"""Code fences and comments."""
_STRINGS_AND_ALL_BUT_BRACKETS = r'"(?:[^"\\]|\\.)*"|[^][{}"]+'


class JsonTable(TextTable):
    """The columns are the fields of the first records. Every value is text, or a list of texts."""

    def __init__(self, text: TextFile, uri: str, section: str, settings: TableSettings) -> None:
        super().__init__(text, uri, section, "jsonl")
        self._fields = FieldReader()
        self._skip = settings.skip_rows or 0
        self._paths: dict[str, FieldPath] = {}
        lines = text.head[self._skip : self._skip + _SAMPLE_RECORDS]
        self._refuse_deep(pa.array(lines, pa.string()), self._skip + 1)
        self._learn(lines)
        if not self._paths and any(line.strip(_AROUND_OBJECTS) for line in lines):
            raise InputError(
                f"{uri} is not JSON Lines or an array of objects: it begins with no JSON object."
            )

    def _learn(self, lines: list[str]) -> None:
        for path in find_fields(line.strip(_AROUND_OBJECTS) for line in lines):
            # A field that is null in one record may be a list in the next.
            if path.list_name or path.name not in self._paths:
                self._paths[path.name] = path
                self.limit_columns(len(self._paths))
            if path.list_name and path.name not in self._lists:
                self._lists[path.name] = path.list_name
                self._head.pop(path.name, None)
        self.own_names = list(self._paths)

    def look_for(self, patterns: Sequence[str], blocks: int) -> None:
        for block in islice(self._blocks(self._skip), blocks):
            for pattern in patterns:
                found = block.lines.filter(matches(block.lines, pattern))
                self._learn(
                    found.take(np.arange(0, len(found), len(found) // _FURTHER_RECORDS + 1)).to_pylist()
                )

    def discover(self, name: str) -> bool:
        for block in self._blocks(self._skip):
            self._refuse_deep(lines := block.lines, block.first_line)
            for key in name.split("."):
                lines = lines.filter(pc.match_substring(lines, json.dumps(key, ensure_ascii=False)))
            self._learn(lines[:_SAMPLE_RECORDS].to_pylist())
            if name in self._paths:
                return True
        return False

    def _read(self, names: list[str]) -> Iterator[Batch]:
        for block in self._blocks(self._skip):
            self._refuse_deep(block.lines, block.first_line)
            lines = pc.utf8_trim(block.lines, _AROUND_OBJECTS)
            filled = flags(pc.not_equal(lines, ""))
            lines, numbers = lines.filter(filled), block.numbers[filled]
            valid, *values = self._fields.read(lines, [self._paths[name] for name in names])
            good = flags(valid)
            columns = {name: column.filter(valid) for name, column in zip(names, values, strict=True)}
            bad = np.flatnonzero(~good)[~matches(lines.filter(~good), _NO_RECORD)]
            rejects = self.reject(numbers[bad], "not a JSON object", lines.take(bad))
            yield Batch(columns, numbers[good], block.share_read, rejects)

    def _refuse_deep(self, lines: pa.StringArray, first_line: int) -> None:
        suspects = np.flatnonzero(matches(lines, rf"(?:[\[{{][^\[{{]*){{{MAX_NESTING + 1}}}"))
        brackets = pc.replace_substring_regex(lines.take(suspects), _STRINGS_AND_ALL_BUT_BRACKETS, "")
        for index, text in zip(suspects, brackets.to_pylist(), strict=True):
            codes = np.frombuffer(text.replace('"', "").encode(), np.uint8)
            opening = (codes == ord("[")) | (codes == ord("{"))
            if np.cumsum(np.where(opening, 1, -1)).max(initial=0) > MAX_NESTING:
                raise InputError(f"{self.uri}, line {first_line + index}: {TOO_DEEP}")


def looks_like_json(head: list[str]) -> bool:
    lines = [line for line in head[:20] if line.strip()]
    objects = sum(bool(re.match(r"""\s*\[?\s*\{\s*["']""", line)) for line in lines)
    return 2 * objects >= len(lines) > 0 or bool(
        re.match(r'\s*\[?\s*\{\s*"|\s*\[[\s\[]*(\]|$)', "".join(lines))
    )
