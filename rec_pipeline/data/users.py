"""Finding the rows of certain users, whose ids may be known only by their hashes."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.table import flags, is_list

_WORD_STARTS, _WORD_ENDS = re.compile(r"(?<![^\W_])"), re.compile(r"(?![^\W_])")
_WHOLE_NUMBER = re.compile(r"(0|[1-9][0-9]*)(\.0)?")


def hash_user(user_id: str) -> str:
    """The hash that stores hold in place of an erased user's id. It must never change."""
    return hashlib.sha256(b"rec-pipeline user " + user_id.encode(errors="surrogatepass")).hexdigest()


def other_spelling(user_id: str) -> str | None:
    """An export from a column with gaps writes whole numbers as floats.

    >>> other_spelling("17"), other_spelling("17.0"), other_spelling("017"), other_spelling("ann")
    ('17.0', '17', None, None)
    """
    found = _WHOLE_NUMBER.fullmatch(user_id)
    return found and (found[1] if found[2] else f"{user_id}.0")


@dataclass(frozen=True)
class UserSet:
    hashes: frozenset[str] = frozenset()
    ids: tuple[str, ...] = ()
    """All of them, where they are known. Then nothing needs hashing."""

    @classmethod
    def of(cls, user_ids: Sequence[str]) -> Self:
        return cls(frozenset(map(hash_user, user_ids)), tuple(user_ids))

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def __contains__(self, user_id: str | None) -> bool:
        return bool(self) and user_id is not None and hash_user(user_id) in self.hashes

    def among(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Marks the ids that are in the set or, in a column of lists, the lists that hold one."""
        ids = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
        marks = np.zeros(len(ids), bool)
        if self and is_list(ids.type):
            marks[pc.list_parent_indices(ids).to_numpy()[self.among(ids.flatten())]] = True
        elif self:
            texts = ids.cast(pa.large_string())
            if found := self.ids or [one for one in texts.unique().to_pylist() if one in self]:
                marks = flags(pc.is_in(texts, pa.array(found, texts.type)))
        return marks

    def mentioned_in(self, text: str) -> bool:
        """Whether an id stands in a short text, other than as part of a longer word or number."""
        starts, ends = ([one.start() for one in edge.finditer(text)] for edge in (_WORD_STARTS, _WORD_ENDS))
        return any(text[start:end] in self for start in starts for end in ends if start < end)

    def redact_rejects(self, rejects: pa.Table) -> pa.Table:
        """Blanks the `text` of the rejects that name one of the users."""
        if not self or not (found := list(filter(self.mentioned_in, rejects["text"].unique().to_pylist()))):
            return rejects
        texts = pc.if_else(pc.is_in(rejects["text"], pa.array(found)), "", rejects["text"])
        return rejects.set_column(rejects.column_names.index("text"), "text", texts)


@dataclass(frozen=True)
class UserColumns:
    """Where a task's stored tables hold user ids."""

    columns: frozenset[str] = frozenset()
    node_columns: Mapping[str, str] = field(default_factory=dict)
    """Columns of a graph's nodes, each with the column of their types."""
    node_types: tuple[str, ...] = ()
    """The types whose nodes are users."""
    vocabularies: frozenset[tuple[str, str]] = frozenset()
    """Files that list ids in the order of another file's rows, each with that column."""

    def __or__(self, other: "UserColumns") -> "UserColumns":
        return UserColumns(
            self.columns | other.columns,
            {**self.node_columns, **other.node_columns},
            (*self.node_types, *other.node_types),
            self.vocabularies | other.vocabularies,
        )

    @property
    def names(self) -> set[str]:
        """The columns that `rows_of` reads."""
        return {*self.columns, *self.node_columns, *self.node_columns.values()}

    def rows_of(self, users: UserSet, rows: pa.Table | pa.RecordBatch) -> np.ndarray:
        marks = np.zeros(len(rows), bool)
        for name in rows.column_names if users else ():
            if name in self.columns:
                marks |= users.among(rows[name])
            elif self.node_columns.get(name) in rows.column_names:
                of_user_type = pc.is_in(rows[self.node_columns[name]], pa.array(self.node_types))
                marks |= users.among(rows[name]) & flags(of_user_type)
        return marks
