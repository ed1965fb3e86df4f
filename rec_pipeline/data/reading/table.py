"""What every format's reader gives: batches of named columns, and the rows that it could not read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.listing import hive_columns
from rec_pipeline.errors import InputError

MAX_COLUMNS = 20_000
MAX_NESTING = 64
TOO_DEEP = f"nesting deeper than the limit of {MAX_NESTING} levels."
REJECTS = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "text": pa.string()})
_QUOTED_CHARACTERS = 200

Faults = dict[str, np.ndarray]
"""For each reason to reject a row, a mask of the rows that it applies to."""


@dataclass(frozen=True)
class Batch:
    columns: dict[str, pa.Array]
    """Text formats give strings, Parquet its own types. A path through a list gives lists."""
    lines: np.ndarray
    """The line on which each row begins, from 1; in Parquet, the row's number."""
    share_read: float
    """How much of the file has been read, from 0 to 1."""
    rejects: pa.Table = field(default_factory=REJECTS.empty_table)

    def take(self, rows: np.ndarray) -> "Batch":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Batch(columns, self.lines[rows], self.share_read, self.rejects)


class Table(ABC):
    """An open file. It can be read any number of times, in memory that does not grow with its size."""

    def __init__(self, uri: str, section: str) -> None:
        self.uri = uri
        self.section = section
        """Where the user finds this file's settings, such as `data.source`."""
        self.own_names: list[str] = []
        self.named = True
        """False if the file names no columns, and they are called 1, 2, 3 and so on."""
        self.detected: dict[str, object] = {}
        """The values of `TableSettings` that the file is read with."""
        self.warnings: list[str] = []
        self._from_folders = hive_columns(uri)

    @property
    def names(self) -> list[str]:
        """The file's own columns, then those of its Hive-style folders. Empty for an empty file."""
        return self.own_names and self.own_names + [n for n in self._from_folders if n not in self.own_names]

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        own = [name for name in dict.fromkeys(names) if name in self.own_names]
        for batch in self._read(own or self.own_names[:1]):
            for name in set(names) - set(own):
                batch.columns[name] = pa.repeat(
                    pa.scalar(self._from_folders[name], pa.string()), len(batch.lines)
                )
            yield batch

    def sample(self, name: str) -> pa.Array:
        """The first values of a column."""
        columns = (batch.columns[name] for batch in self.batches([name]) if len(batch.lines))
        return next(columns, pa.array([], pa.string()))[:1000]

    def holds_lists(self, name: str) -> bool:
        return False

    def discover(self, name: str) -> bool:
        """Looks for a column that `names` lacks, in formats whose rows may differ, and adds it."""
        return False

    def limit_columns(self, count: int) -> None:
        if count > MAX_COLUMNS:
            raise InputError(f"{self.uri} has more than the limit of {MAX_COLUMNS:,} columns.")

    def warn(self, message: str) -> None:
        if (warning := f"{self.uri}: {message}") not in self.warnings:
            self.warnings.append(warning)

    def reject(self, lines: np.ndarray, reasons: str | Sequence[str], texts: pa.Array) -> pa.Table:
        """Rows for the rejects table, each with the start of the text at fault."""
        texts = pc.utf8_slice_codeunits(pc.utf8_rtrim(texts.fill_null(""), "\n"), 0, _QUOTED_CHARACTERS)
        why = pa.repeat(reasons, len(lines)) if isinstance(reasons, str) else reasons
        return pa.table([pa.repeat(self.uri, len(lines)), lines, why, texts], schema=REJECTS)

    def sort_out(
        self, batch: Batch, checked: Sequence[tuple[pa.Array, Faults]]
    ) -> tuple[np.ndarray, pa.Table]:
        """Which rows have no fault, and all the batch's rejects, each with its first fault, by line."""
        good, rejects = np.ones(len(batch.lines), bool), [batch.rejects]
        for values, faults in checked:
            for reason, rows in faults.items():
                if (bad := rows & good).any():
                    rejects.append(
                        self.reject(batch.lines[bad], reason, values.filter(bad).cast(pa.string()))
                    )
                    good &= ~bad
        return good, pa.concat_tables(rejects).sort_by("line")

    @abstractmethod
    def _read(self, names: list[str]) -> Iterator[Batch]:
        """The file from its start, with at least one of its own columns."""


def flags(mask: pa.Array) -> np.ndarray:
    """A boolean array for numpy, with null as false."""
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(texts, pattern))


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def content(texts: pa.StringArray) -> pa.Buffer:
    """The bytes of all the texts, one after the other, without a copy."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return pa.py_buffer(b"")
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return data[int(bounds[0]) : int(bounds[-1])]
