"""Reading and writing files by URI. Every byte that the product moves goes through here."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import fsspec


@dataclass(frozen=True)
class FileInfo:
    uri: str
    size: int
    generation: str
    """Changes whenever the content does: the object's generation, or the modification time on a disk."""


def is_local(uri: str) -> bool:
    return "://" not in uri or uri.startswith("file://")


def normalize(uri: str) -> str:
    """An absolute path, or a remote URI without a closing slash."""
    if is_local(uri):
        return os.path.abspath(Path(uri.removeprefix("file://")).expanduser())  # noqa: PTH100 (keeps links)
    return uri.rstrip("/")


def join(uri: str, *parts: str) -> str:
    return "/".join([uri.rstrip("/"), *parts])


def _resolve(uri: str) -> tuple[fsspec.AbstractFileSystem, str]:
    return fsspec.core.url_to_fs(normalize(uri))


def exists(uri: str) -> bool:
    fs, path = _resolve(uri)
    return fs.exists(path)


def list_files(uri: str) -> list[FileInfo]:
    """The file at `uri`, all files below that folder, or all that match that glob; sorted by URI."""
    fs, path = _resolve(uri)
    found = fs.find(path, detail=True) if fs.exists(path) else fs.glob(path, detail=True)
    return [
        FileInfo(name, info["size"], str(info["mtime"]))
        for name, info in sorted(found.items())
        if info["type"] == "file"
    ]


def list_names(uri: str) -> list[str]:
    """The sorted names of the files and folders directly in a folder; none if it does not exist."""
    fs, path = _resolve(uri)
    try:
        return sorted(name.rstrip("/").rsplit("/", 1)[-1] for name in fs.ls(path, detail=False))
    except FileNotFoundError:
        return []


@contextmanager
def open_read(uri: str) -> Iterator[BinaryIO]:
    """A seekable binary file. Raises `FileNotFoundError` if there is none."""
    fs, path = _resolve(uri)
    with fs.open(path, "rb") as file:
        yield file


def read_bytes(uri: str) -> bytes:
    """The whole file. Raises `FileNotFoundError` if there is none."""
    fs, path = _resolve(uri)
    return fs.cat_file(path)


def read_range(uri: str, start: int, end: int) -> bytes:
    """The bytes from `start` up to, not including, `end`; fewer if the file ends before."""
    fs, path = _resolve(uri)
    return fs.cat_file(path, start=start, end=end)


@contextmanager
def local_copy(uri: str) -> Iterator[Path]:
    """A path on this machine with the file's content, to be read inside the block."""
    if is_local(uri):
        yield Path(normalize(uri))
        return
    fs, path = _resolve(uri)
    with tempfile.TemporaryDirectory(prefix="rec-pipeline-") as folder:
        copy = Path(folder, path.rsplit("/", 1)[-1])
        fs.get_file(path, str(copy))
        yield copy


def move_in(source: Path, uri: str) -> None:
    """Moves a finished file from this machine to `uri`."""
    fs, path = _resolve(uri)
    if is_local(uri):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, path)
    else:
        fs.put_file(str(source), path)
        source.unlink()


def create(uri: str, content: bytes) -> bool:
    """Writes a small file whole, unless it exists. Of several writers exactly one gets `True`."""
    fs, path = _resolve(uri)
    try:
        if is_local(uri):
            target = Path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{uuid.uuid4().hex}")
            try:
                draft.write_bytes(content)
                os.link(draft, target)
            finally:
                draft.unlink(missing_ok=True)
        else:
            fs.pipe_file(path, content, mode="create")
    except FileExistsError:
        return False
    return True


def remove(uri: str) -> None:
    """Removes a file, or a folder with all that is in it, if it exists."""
    fs, path = _resolve(uri)
    if fs.exists(path):
        fs.rm(path, recursive=True)
