"""What every format's reader gives: batches of named columns, and the rows that it could not read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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
    failures: dict[str, pa.Array] = field(default_factory=dict)
    """For each reason why a column could not be derived, the text at fault; null in the other rows."""

    def take(self, rows: np.ndarray) -> "Batch":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        failures = {reason: texts.take(rows) for reason, texts in self.failures.items()}
        return Batch(columns, self.lines[rows], self.share_read, self.rejects, failures)


class _Derived(NamedTuple):
    name: str
    inputs: Sequence[str]
    compute: Callable[[Batch], pa.Array]


class Table(ABC):
    """An open file. It can be read any number of times, in memory that does not grow with its size."""

    def __init__(self, uri: str, section: str) -> None:
        self.uri = uri
        self.section = section
        """Where the user finds this file's settings, such as `data.source`."""
        self.own_names: list[str] = []
        self.unfolded_names: list[str] = []
        """The fields of the columns that hold JSON."""
        self.named = True
        """False if the file names no columns, and they are called 1, 2, 3 and so on."""
        self.detected: dict[str, object] = {}
        """The values of `TableSettings` that the file is read with."""
        self.warnings: list[str] = []
        self._from_folders = hive_columns(uri)
        self._lists: dict[str, str] = {}
        """For each column that holds lists, the path of its list: `items` for `items.price`."""
        self._derived: list[_Derived] = []
        self._head: dict[str, pa.Array] = {}

    @property
    def names(self) -> list[str]:
        """The file's own columns, then those of its Hive-style folders. Empty for an empty file."""
        from_folders = [name for name in self._from_folders if name not in self.own_names]
        return self.own_names and self.own_names + self.unfolded_names + from_folders

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        return self._completed(self._read, names)

    def head(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """The columns' first rows, equally many of each. Any that are new take one read together."""
        if new := [name for name in names if name not in self._head]:
            first = next(
                (batch for batch in self._completed(self._read_start, new) if len(batch.lines)), None
            )
            for name in new:
                empty = pa.array([], pa.list_(pa.string()) if self.holds_lists(name) else pa.string())
                self._head[name] = first.columns[name] if first else empty
        return {name: self._head[name] for name in names}

    def sample(self, name: str) -> pa.Array:
        """The first values of a column."""
        return self.head([name])[name][:1000]

    def derive(
        self, name: str, inputs: Sequence[str], compute: Callable[[Batch], pa.Array], list_name: str | None
    ) -> None:
        """Adds a column that is computed from others, or replaces one. `names` stays as it is.

        A column of lists has a `list_name`, which it shares with the other fields of the same list.
        """
        self._derived.append(_Derived(name, inputs, compute))
        self._head.pop(name, None)
        if list_name:
            self._lists[name] = list_name

    def inputs(self, *names: str) -> list[str]:
        """These columns, and all that they are derived from."""
        needed = list(names)
        for derived in reversed(self._derived):
            needed += derived.inputs if derived.name in needed else ()
        return list(dict.fromkeys(needed))

    def _completed(
        self, read: Callable[[list[str]], Iterator[Batch]], names: Sequence[str]
    ) -> Iterator[Batch]:
        needed = self.inputs(*names)
        own = [name for name in needed if name in self.own_names]
        for batch in read(own or self.own_names[:1]):
            for name in self._from_folders.keys() & set(needed) - set(own):
                batch.columns[name] = pa.repeat(
                    pa.scalar(self._from_folders[name], pa.string()), len(batch.lines)
                )
            for name, _, compute in self._derived:
                if name in needed:
                    batch.columns[name] = compute(batch)
            yield batch

    def holds_lists(self, name: str) -> bool:
        return name in self._lists

    def list_of(self, name: str) -> str | None:
        return self._lists.get(name)

    def look_for(self, patterns: Sequence[str], blocks: int) -> None:  # noqa: B027
        """In formats whose rows may differ, adds the columns of rows that match in the first `blocks`."""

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
        failed = [(texts, {reason: flags(texts.is_valid())}) for reason, texts in batch.failures.items()]
        for values, faults in (*failed, *checked):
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

    def _read_start(self, names: list[str]) -> Iterator[Batch]:
        """As `_read`, with a first batch that is small."""
        return self._read(names)


def flags(mask: pa.Array) -> np.ndarray:
    """A boolean array for numpy, with null as false."""
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(texts, pattern))


def mostly(mask: np.ndarray) -> bool:
    return 2 * mask.sum() > len(mask)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def content(texts: pa.StringArray) -> pa.Buffer:
    """The bytes of all the texts, one after the other, without a copy."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return pa.py_buffer(b"")
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return data[int(bounds[0]) : int(bounds[-1])]
