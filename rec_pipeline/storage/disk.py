"""Files on this machine's disks. A write is atomic, and has reached the disk when it returns."""

import errno
import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage.backend import FileInfo

FULL = (errno.ENOSPC, errno.EDQUOT)

_WRONG_PATH = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.ENAMETOOLONG,
    errno.ELOOP,
)


def explain(error: OSError, verb: str, uri: str) -> PipelineError:
    if error.errno in FULL:
        return PipelineError(f"Cannot {verb} {uri}: the disk is full. Free some space and run again.")
    kind = InputError if error.errno in _WRONG_PATH else PipelineError
    return kind(f"Cannot {verb} {uri}: {error.strerror or error}.")


@contextmanager
def _reading(uri: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), uri) from None
    except OSError as error:
        raise explain(error, "read", error.filename or uri) from None


@contextmanager
def _changing(verb: str, uri: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(error, verb, uri) from None


def exists(uri: str) -> bool:
    with _reading(uri):
        return Path(uri).exists()


def walk(uri: str) -> list[FileInfo]:
    if exists(uri) and not Path(uri).is_file() and not Path(uri).is_dir():
        raise InputError(f"{uri} is a pipe or a device. Save its content to a file first.")
    return list(_walk(Path(uri), above=()))


def _walk(path: Path, above: tuple[Path, ...]) -> Iterator[FileInfo]:
    """Follows links, except those that lead back to a folder `above`."""
    with suppress(FileNotFoundError), _reading(str(path)):  # Another process may be removing files.
        if path.is_file():
            status = path.stat()
            yield FileInfo(str(path), status.st_size, str(status.st_mtime_ns), status.st_mtime)
        elif path.is_dir() and (real := path.resolve()) not in above:
            for child in path.iterdir():
                yield from _walk(child, (*above, real))
        elif path.is_symlink() and not path.exists() and not path.name.startswith("."):
            raise InputError(f"{path} is a link to {path.readlink()}, which does not exist.")


def match(folder: str, pattern: str) -> list[FileInfo]:
    # Path.glob would leave out the files that a closing ** stands for.
    names = glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    return list({file for name in names for file in _walk(Path(folder, name), above=())})


def list_names(uri: str) -> list[str]:
    with suppress(FileNotFoundError), _reading(uri):
        return sorted(child.name for child in Path(uri).iterdir())
    return []


def open_read(uri: str) -> BinaryIO:
    with _reading(uri):
        return Path(uri).open("rb")


def read_bytes(uri: str) -> bytes:
    with _reading(uri):
        return Path(uri).read_bytes()


def read_range(uri: str, start: int, end: int) -> bytes:
    with _reading(uri), Path(uri).open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(start)
        return file.read(max(0, min(end, size) - start))


def move_in(source: Path, uri: str) -> None:
    target = Path(uri)
    make_folder(target.parent)
    with _changing("write", uri):
        _flush(source)
        try:
            source.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with _hidden_beside(target) as copy:
                shutil.copyfile(source, copy)
                _flush(copy)
                copy.replace(target)
            source.unlink()
        _flush(target.parent)


def create(uri: str, content: bytes) -> bool:
    target = Path(uri)
    make_folder(target.parent)
    with _changing("write", uri):
        with _hidden_beside(target) as draft:
            draft.write_bytes(content)
            _flush(draft)
            try:
                target.hardlink_to(draft)  # Unlike a rename, this fails if the name is taken.
            except FileExistsError:
                return False
        _flush(target.parent)
    return True


def remove(uri: str) -> None:
    path = Path(uri)
    with _changing("remove", uri), suppress(FileNotFoundError, NotADirectoryError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
            _flush(path.parent)  # A manifest must be gone for good before its files go.


def make_folder(folder: Path) -> None:
    """Safe while other processes make the same folders, or prune them."""
    with _changing("write to", str(folder)):
        while True:
            existing = nearest_existing(folder)
            if not existing.is_dir() and os.path.lexists(existing):
                raise InputError(f"Cannot write to {folder}: {existing} is not a folder.")
            if existing == folder:
                return
            try:
                (existing / folder.relative_to(existing).parts[0]).mkdir(exist_ok=True)
                _flush(existing)
            except FileNotFoundError:
                if existing.is_dir():  # Otherwise it has just been pruned, and is made again.
                    raise


def nearest_existing(path: Path) -> Path:
    """`path` if it exists, else the closest of its ancestors that does."""
    return next(each for each in (path, *path.parents) if os.path.lexists(each))


def prune(folder: Path, keep: Path) -> None:
    """Removes `folder` and its ancestors for as long as they are empty, up to but not including `keep`."""
    while keep in folder.parents:
        with suppress(OSError):
            folder.rmdir()
        folder = folder.parent


@contextmanager
def _hidden_beside(target: Path) -> Iterator[Path]:
    path = target.with_name(f".{uuid.uuid4().hex}")
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    """Waits until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems do not offer it.
            raise
    finally:
        os.close(descriptor)
