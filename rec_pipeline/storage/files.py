"""Reading and writing files by URI: a path on this machine, or `gs://BUCKET/KEY`.

Every byte that the product moves goes through here. A missing file raises `FileNotFoundError`; every
other failure is a `PipelineError` that names the URI.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rec_pipeline.errors import InputError
from rec_pipeline.storage import disk
from rec_pipeline.storage.backend import Backend, FileInfo

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://")
_GCS_URI = re.compile(r"(?:gs|gcs)://([a-z0-9][a-z0-9._-]*(?:/.*)?)")
_WILDCARD = re.compile(r"[*?\[]")


def is_local(uri: str) -> bool:
    return uri.startswith("file://") or not _SCHEME.match(uri)


def normalize(uri: str) -> str:
    """An absolute path, or a `gs://` URI without a closing slash."""
    if remote := _GCS_URI.fullmatch(uri):
        return f"gs://{remote[1]}".rstrip("/")
    if uri.startswith(("gs:/", "gcs:/")):
        raise InputError(f"{uri} is not of the form gs://BUCKET/PATH, with the bucket's name in lower case.")
    if not is_local(uri):
        # Only the scheme is quoted: the rest of such a URI can hold a password or a signature.
        raise InputError(f"{uri.partition('://')[0]}:// is not supported. Use a path or a gs:// URI.")
    return os.path.abspath(os.path.expanduser(uri.removeprefix("file://")))  # noqa: PTH100, PTH111 (keeps links)


def join(uri: str, *parts: str) -> str:
    return "/".join([uri.rstrip("/"), *parts])


def _backend(uri: str) -> Backend:
    if is_local(uri):
        return disk
    from rec_pipeline.storage import gcs  # Takes a second to import, which local runs should not pay.

    return gcs


def exists(uri: str) -> bool:
    uri = normalize(uri)
    return _backend(uri).exists(uri)


def list_files(uri: str) -> list[FileInfo]:
    """The file at `uri`, all files below that folder, or all that match that glob; sorted by URI.

    A name that exists is taken literally, whatever characters it has. A folder that matches the glob
    stands for the files below it.
    """
    uri = normalize(uri)
    backend = _backend(uri)
    found = backend.walk(uri)
    if not found and (glob := _split_glob(uri)):
        found = backend.match(*glob)
    return sorted(found, key=lambda file: file.uri)


def _split_glob(uri: str) -> tuple[str, str] | None:
    """The folder before the first name that has a wildcard and does not exist, and the pattern from there."""
    parts = uri.split("/")
    for index, part in enumerate(parts):
        if _WILDCARD.search(part) and not exists("/".join(parts[: index + 1])):
            # gsutil's **.csv is **/*.csv to everyone else.
            pattern = re.sub(r"(^|/)\*\*+(?=[^/*])", r"\1**/*", "/".join(parts[index:]))
            names = (name if name == "**" else re.sub(r"\*+", "*", name) for name in pattern.split("/"))
            return "/".join(parts[:index]) or "/", "/".join(names)
    return None


def list_names(uri: str) -> list[str]:
    """The sorted names of the files and folders directly in a folder; none if it does not exist."""
    uri = normalize(uri)
    return _backend(uri).list_names(uri)


@contextmanager
def open_read(uri: str) -> Iterator[BinaryIO]:
    """A buffered, seekable binary file."""
    uri = normalize(uri)
    with _backend(uri).open_read(uri) as file:
        yield file


def read_bytes(uri: str) -> bytes:
    uri = normalize(uri)
    return _backend(uri).read_bytes(uri)


def read_range(uri: str, start: int, end: int) -> bytes:
    """The bytes from `start` up to, not including, `end`; fewer if the file ends before."""
    uri = normalize(uri)
    return _backend(uri).read_range(uri, start, end)


@contextmanager
def scratch_folder(near: str | None = None) -> Iterator[Path]:
    """A temporary folder on this machine: inside the folder `near` if that is local, else in TMPDIR.

    If its disk fills up inside the block, the error says so.
    """
    parent = Path(normalize(near) if near and is_local(near) else tempfile.gettempdir())
    disk.make_folder(parent)
    try:
        # Ranks that outlive a killed torchrun still write here, which must not hide why the block ended.
        with tempfile.TemporaryDirectory("", ".rec-pipeline-", parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno in disk.FULL:
            raise disk.explain(error, "write to", str(parent)) from None
        raise


@contextmanager
def local_copy(uri: str) -> Iterator[Path]:
    """A path on this machine with the file's content, to be read inside the block."""
    if is_local(uri):
        yield Path(normalize(uri))
        return
    with scratch_folder() as folder:
        copy = folder / uri.rsplit("/", 1)[-1]
        with open_read(uri) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target, 32 << 20)
        yield copy


def move_in(source: Path, uri: str) -> None:
    """Moves a finished file from this machine to `uri`, where it appears whole or not at all."""
    uri = normalize(uri)
    _backend(uri).move_in(source, uri)


def write(uri: str, content: bytes) -> None:
    """Writes a small file whole, in place of any that is there."""
    with scratch_folder() as folder:
        (folder / "file").write_bytes(content)
        move_in(folder / "file", uri)


def create(uri: str, content: bytes) -> bool:
    """Writes a small file whole, unless it exists. Of several writers exactly one gets `True`."""
    uri = normalize(uri)
    return _backend(uri).create(uri, content)


def remove(uri: str) -> None:
    """Removes a file, or a folder with all that is in it, if it exists."""
    uri = normalize(uri)
    _backend(uri).remove(uri)
