"""Objects in Google Cloud Storage.

Listing and deleting use gcsfs's `call`, since its higher functions read `*`, `?` and `[` in a name as a
pattern and take a missing bucket for an empty one.
"""

import errno
import io
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from math import inf
from pathlib import Path
from typing import Any, BinaryIO

from fsspec.utils import glob_translate

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage.backend import FileInfo
from rec_pipeline.storage.gcs_client import client

READ_AHEAD = 4 << 20
UPLOAD_CHUNK = 16 << 20
"""The most that a failed request has to send again. A multiple of 256 KiB, as the service demands."""


def _split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("gs://").partition("/")
    return bucket, key


def _inside(uri: str) -> str:
    """The key prefix of the objects in a folder."""
    _, key = _split(uri)
    return f"{key}/" if key else ""


def _pages(uri: str, prefix: str, **query: Any) -> Iterator[dict[str, Any]]:
    bucket, token = _split(uri)[0], None
    while True:
        try:
            with client("list", uri) as fs:
                page = fs.call(
                    "GET", "b/{}/o", bucket, prefix=prefix, pageToken=token, json_out=True, **query
                )
        except FileNotFoundError:
            raise InputError(f"Cannot use {uri}: the bucket {bucket} does not exist.") from None
        yield page
        if not (token := page.get("nextPageToken")):
            return


def _objects(uri: str, prefix: str, **query: Any) -> Iterator[dict[str, Any]]:
    for page in _pages(uri, prefix, **query):
        yield from page.get("items", [])


def _describe(uri: str) -> dict[str, Any] | None:
    """The metadata of the object with exactly this name."""
    bucket, key = _split(uri)
    if key:
        with suppress(FileNotFoundError), client("read", uri) as fs:
            return fs.call("GET", "b/{}/o/{}", bucket, key, json_out=True)
    return None


def _require_bucket(uri: str) -> None:
    """Raises if the bucket is missing. Only then does a listing get status 404."""
    next(_pages(uri, _split(uri)[1], maxResults=1))


def _not_found(uri: str) -> FileNotFoundError:
    _require_bucket(uri)
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), uri)


def _files(uri: str, objects: Iterable[dict[str, Any]]) -> list[FileInfo]:
    """Describes the objects, except the empty folder placeholders that the console and Hadoop write."""
    return [
        FileInfo(
            f"gs://{_split(uri)[0]}/{each['name']}",
            int(each["size"]),
            str(each["generation"]),
            datetime.fromisoformat(each["updated"]).timestamp() if "updated" in each else inf,
        )
        for each in objects
        if not each["name"].endswith(("/", "_$folder$"))
    ]


def exists(uri: str) -> bool:
    return bool(_describe(uri) or next(_objects(uri, _inside(uri), maxResults=1), None) or not _inside(uri))


def walk(uri: str) -> list[FileInfo]:
    found = _describe(uri)
    if found and int(found["size"]):
        return _files(uri, [found])
    # An empty object can be a placeholder for the folder of the same name.
    return _files(uri, _objects(uri, _inside(uri))) or _files(uri, [found] if found else [])


def match(folder: str, pattern: str) -> list[FileInfo]:
    wanted = re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}")
    fixed_start = re.split(r"[*?\[]", pattern)[0]
    candidates = _files(folder, _objects(f"{folder}/{pattern}", _inside(folder) + fixed_start))
    return [file for file in candidates if wanted.match(file.uri.removeprefix(f"{folder}/"))]


def list_names(uri: str) -> list[str]:
    prefix, keys = _inside(uri), []
    for page in _pages(uri, prefix, delimiter="/"):
        keys += page.get("prefixes", []) + [each["name"] for each in page.get("items", [])]
    return sorted({key.removeprefix(prefix).rstrip("/") for key in keys} - {""})


def _download(uri: str, span: tuple[int, int] | None = None, generation: str | None = None) -> bytes:
    headers = {"Accept-Encoding": "gzip"}  # Keeps the service from unpacking what is stored gzipped.
    if span:
        headers["Range"] = f"bytes={span[0]}-{span[1] - 1}"
    try:
        with client("read", uri) as fs:
            answer, body = fs.call("GET", fs.url(uri, generation=generation), headers=headers)
    except FileNotFoundError:
        if generation:
            raise PipelineError(f"{uri} was changed or removed while it was being read. Run again.") from None
        raise _not_found(uri) from None
    return body[span[0] : span[1]] if span and "Content-Range" not in answer else body


def read_bytes(uri: str) -> bytes:
    if not _split(uri)[1]:
        raise _not_found(uri)
    return _download(uri)


def read_range(uri: str, start: int, end: int) -> bytes:
    return _download(uri, (start, end)) if start < end else b""


class _Generation(io.RawIOBase):
    """Reads one generation of an object, so that a reader never sees parts of two."""

    def __init__(self, file: FileInfo) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        content = self._take(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._take(self._file.size)

    def _take(self, count: int) -> bytes:
        start, end = self._position, min(self._position + count, self._file.size)
        if start >= end:
            return b""
        content = _download(self._file.uri, (start, end), self._file.generation)
        if len(content) != end - start:
            raise PipelineError(f"{self._file.uri} does not have the {self._file.size} bytes it announced.")
        self._position = end
        return content


def open_read(uri: str) -> BinaryIO:
    if not (found := _describe(uri)):
        raise _not_found(uri)
    file = FileInfo(uri, int(found["size"]), str(found["generation"]))
    return io.BufferedReader(_Generation(file), READ_AHEAD)


@contextmanager
def _uploading(uri: str) -> Iterator[Any]:
    try:
        with client("write", uri) as fs:
            yield fs
    except FileNotFoundError:
        _require_bucket(uri)
        raise PipelineError(f"Cannot write {uri}: the service lost the upload. Run again.") from None


def _upload_bytes(uri: str, content: bytes, **options: Any) -> None:
    # gcsfs ends a one-request upload with a bare line feed, and a server may take a carriage return
    # before it for part of that line break. Content that fills its chunk goes the resumable way.
    if content.endswith(b"\r"):
        options["chunksize"] = len(content)
    with _uploading(uri) as fs:
        fs.pipe_file(uri, content, **options)


def move_in(source: Path, uri: str) -> None:
    if source.stat().st_size <= UPLOAD_CHUNK:
        _upload_bytes(uri, source.read_bytes())
    else:
        with _uploading(uri) as fs:
            fs.put_file(str(source), uri, chunksize=UPLOAD_CHUNK)
    source.unlink()


def create(uri: str, content: bytes) -> bool:
    if _describe(uri):  # The precondition below decides a race, but emulators ignore it.
        return False
    writer = uuid.uuid4().hex
    try:
        _upload_bytes(uri, content, mode="create", metadata={"writer": writer})
    except FileExistsError:
        # If the answer to our write was lost, the retry has run into our own object.
        return (_describe(uri) or {}).get("metadata", {}).get("writer") == writer
    return True


def remove(uri: str) -> None:
    bucket, key = _split(uri)

    def delete(name: str) -> None:
        with suppress(FileNotFoundError), client("remove", f"gs://{bucket}/{name}") as fs:
            fs.call("DELETE", "b/{}/o/{}", bucket, name)

    names = [each["name"] for each in _objects(uri, _inside(uri))]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(delete, [key, *names] if key else names))
