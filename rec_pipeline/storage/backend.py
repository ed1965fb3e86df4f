"""The interface of a file backend. The modules `disk` and `gcs` implement it."""

from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import BinaryIO, Protocol

PATIENCE_VARIABLE = "REC_PIPELINE_GCS_PATIENCE"
"""Seconds for which a request to a bucket is repeated after its first failure."""


@dataclass(frozen=True)
class FileInfo:
    uri: str
    size: int
    generation: str
    """Changes whenever the content does: the object's generation, or the modification time on a disk."""
    modified: float = field(default=inf, compare=False)
    """In Unix seconds; infinite where unknown."""


class Backend(Protocol):
    """The functions of `files`, for normalized URIs. No URI is read as a pattern."""

    def exists(self, uri: str) -> bool: ...

    def walk(self, uri: str) -> list[FileInfo]:
        """The file at `uri` or all files below it, in any order."""

    def match(self, folder: str, pattern: str) -> list[FileInfo]:
        """The files in `folder` that match the glob or lie below a match, in any order."""

    def list_names(self, uri: str) -> list[str]: ...

    def open_read(self, uri: str) -> BinaryIO: ...

    def read_bytes(self, uri: str) -> bytes: ...

    def read_range(self, uri: str, start: int, end: int) -> bytes: ...

    def move_in(self, source: Path, uri: str) -> None: ...

    def create(self, uri: str, content: bytes) -> bool: ...

    def remove(self, uri: str) -> None: ...
