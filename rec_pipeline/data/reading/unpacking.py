"""Compressed files, known by their first bytes whatever they are called."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa

from rec_pipeline.errors import InputError

DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
"""What the libraries raise for a damaged file."""


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise InputError("it is a workbook. Save the sheet as CSV")
    if len(names) != 1:
        raise InputError(f"it is a zip archive of {len(names)} files. Unpack it and name the one to read")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # A password, or a method that Python lacks.
        raise InputError(str(error)) from None


_CODECS: dict[str, tuple[tuple[bytes, ...], Callable[[IO[bytes]], Any]]] = {
    "gzip": ((b"\x1f\x8b",), gzip.open),
    "zstd": ((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"), lambda file: pa.CompressedInputStream(file, "zstd")),
    "bzip2": (tuple(b"BZh%d1AY" % level for level in range(1, 10)), bz2.open),
    "xz": ((b"\xfd7zXZ\x00",), lzma.open),
    "zip": ((b"PK\x03\x04",), _only_member),
}


def compression_of(start: bytes) -> str | None:
    return next((name for name, (marks, _) in _CODECS.items() if start.startswith(marks)), None)


@contextmanager
def unpacked(file: IO[bytes], compression: str | None, uri: str) -> Iterator[IO[bytes]]:
    """The file's content. Damage that shows while it is read raises an `InputError`."""
    try:
        try:
            stream = _CODECS[compression][1](file) if compression else file
        except InputError as error:
            raise InputError(f"{uri} cannot be read: {error}.") from None
        with stream:
            yield stream
    except DAMAGE as error:
        raise InputError(f"{uri} is damaged or cut short ({error}). Export or copy it again.") from None
