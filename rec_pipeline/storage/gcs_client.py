"""The connection to Google Cloud Storage: gcsfs, with an aiohttp middleware that signs and repeats requests.

gcsfs's own retries have no deadline and log tracebacks, so the middleware raises nothing that they catch.
"""

import asyncio
import base64
import functools
import json
import math
import os
import random
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import aiohttp
import google.auth
import google_crc32c
from gcsfs.core import GCSFileSystem
from gcsfs.retry import ChecksumError
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import Request

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage.backend import PATIENCE_VARIABLE

TIMEOUT = aiohttp.ClientTimeout(sock_connect=15, sock_read=30)

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_SIGN_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to the path of "
    "a credentials file."
)


class _Response(aiohttp.ClientResponse):
    body: bytearray
    """Read by the middleware, perhaps over several requests."""

    async def read(self) -> bytes:
        return bytes(self.body)


class _Transfer:
    """The attempts of one request. After a download is cut off, the next attempt asks only for the rest."""

    def __init__(self, request: aiohttp.ClientRequest, send: Any) -> None:
        self._request, self._send, self._range = request, send, request.headers.get("Range", "")
        self._first: Any = {}  # The headers that came with the first bytes.
        self.downloaded = bytearray()

    async def attempt(self) -> _Response:
        start, last = _span(self._first) or (0, "")
        self._request.headers.pop("Range", None)
        if wanted := f"bytes={start + len(self.downloaded)}-{last}" if self.downloaded else self._range:
            self._request.headers["Range"] = wanted
        async with asyncio.timeout(600), await self._send(self._request) as response:
            is_same = response.headers.get("X-Goog-Generation") == self._first.get("X-Goog-Generation")
            if self.downloaded and (response.status in (200, 416) or (response.ok and not is_same)):
                self.downloaded.clear()  # It was damaged, or the object has been replaced.
                return await self.attempt()
            self._first = self._first if self.downloaded else response.headers
            is_download = response.ok and "alt" in self._request.url.query
            response.body = self.downloaded if is_download else bytearray()
            async for part in response.content.iter_any():
                response.body += part
        if response.ok and not _is_whole(self._first, response.body, is_download):
            raise aiohttp.ClientPayloadError
        return response


def _span(headers: Any) -> tuple[int, int] | None:
    found = re.match(r"bytes (\d+)-(\d+)", headers.get("Content-Range", ""))
    return (int(found[1]), int(found[2])) if found else None


def _is_whole(headers: Any, body: bytearray, is_download: bool) -> bool:
    """HTTP only notices a short body when its length was announced, which a proxy need not do."""
    if span := _span(headers):
        return len(body) == span[1] - span[0] + 1
    if is_download:
        checksum = re.search(r"crc32c=([^,\s]+)", ",".join(headers.getall("X-Goog-Hash", [])))
        return not checksum or google_crc32c.Checksum(bytes(body)).digest() == base64.b64decode(checksum[1])
    return not body or "Content-Length" in headers or _parsed(body) is not None


def _parsed(body: bytearray) -> Any:
    with suppress(ValueError):
        return json.loads(body)


async def _retry(credentials: Any, request: aiohttp.ClientRequest, send: Any) -> _Response:
    """Retries until a deadline that starts at the first failure, and restarts when a download progresses."""
    is_cancel = request.method == "DELETE" and "upload_id" in request.url.query
    patience, deadline, pause, furthest = 0 if is_cancel else _patience(), math.inf, 0.05, 0
    transfer = _Transfer(request, send)
    while True:
        try:
            if credentials:
                credentials.before_request(Request(), request.method, str(request.url), request.headers)
            response = await transfer.attempt()
            # A failed upload's own error is the one to report, and a range after the end is empty.
            if is_cancel or response.status == 416:
                response.status, response.body = 200, bytearray()
            if response.status < 300 or response.status in (308, 404, 412):
                return response
            failure = _failure(response, request.method)
            if credentials and response.status == 401:
                credentials.token = None  # The next try then gets a new one.
            if response.status not in (401, 408, 429, 500, 502, 503, 504):
                raise failure
        except (aiohttp.ClientError, OSError, GoogleAuthError) as error:
            failure = PipelineError(_transient_fault(error))
        if len(transfer.downloaded) > furthest:
            furthest, deadline, pause = len(transfer.downloaded), math.inf, 0.05
        deadline = min(deadline, time.monotonic() + patience)
        if (left := deadline - time.monotonic()) <= 0:
            raise type(failure)(f"{failure} It was tried for {patience:g} s ({PATIENCE_VARIABLE}).")
        await asyncio.sleep(min(left, pause * random.uniform(1, 2)))
        pause = min(2 * pause, 2)


def _patience() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or "30"
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"{PATIENCE_VARIABLE} must be a number of seconds, not {text!r}.")


def _failure(response: _Response, method: str) -> PipelineError:
    reason = ""
    with suppress(TypeError, KeyError):
        reason = " ".join(str(_parsed(response.body)["error"]["message"]).split())[:300]
    if response.status == 401:
        return InputError(f"the Google credentials were refused. {_SIGN_IN}")
    if response.status == 403:
        role = "roles/storage.objectViewer" if method == "GET" else "roles/storage.objectUser"
        return InputError(f"access is denied. The account needs {role} on the bucket. {reason}")
    kind = InputError if response.status == 400 else PipelineError
    return kind(f"the service answers with status {response.status}. {reason}".strip())


def _transient_fault(error: Exception) -> str:
    """Describes a transient error, or raises a permanent one. The error's text may hold signed URLs."""
    if isinstance(error, GoogleAuthError):
        if error.retryable or any(isinstance(one, TransportError) for one in (error, error.__cause__)):
            return "the credentials cannot be refreshed."
        raise _no_credentials()
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"no connection can be made to {error.host}:{error.port}."
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the answer arrives cut off or damaged."
    return "the service does not answer." if isinstance(error, TimeoutError) else "the connection breaks."


def _no_credentials() -> InputError:
    """Google's own message quotes the variable, and people sometimes paste the key itself into it."""
    return InputError(f"there are no usable Google credentials. {_SIGN_IN}")


@functools.cache
def _connect(process: int, emulator: str) -> GCSFileSystem:
    """One client for each process: its event loop's thread does not survive a fork."""
    try:
        with warnings.catch_warnings(action="ignore"):  # About quota projects, which storage does not need.
            credentials = None if emulator else google.auth.default(scopes=[_SCOPE])[0]
    except (GoogleAuthError, OSError):
        raise _no_credentials() from None
    session = {"middlewares": [functools.partial(_retry, credentials)], "response_class": _Response}
    return GCSFileSystem(
        token="anon",
        endpoint_url=emulator or None,
        consistency="md5",
        use_listings_cache=False,
        skip_instance_cache=True,
        requests_timeout=TIMEOUT,
        # Objects are read as they are stored, so that sizes, ranges and checksums hold for gzipped ones.
        session_kwargs={**session, "auto_decompress": False, "headers": {"Accept-Encoding": "identity"}},
    )


def _emulator() -> str:
    host = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
    return host if not host or "://" in host else f"http://{host}"


@contextmanager
def client(verb: str, uri: str) -> Iterator[GCSFileSystem]:
    """gcsfs, with its failures turned into messages. Statuses 404 and 412 are left to the caller."""
    try:
        yield _connect(os.getpid(), _emulator())
    except PipelineError as error:
        raise type(error)(f"Cannot {verb} {uri}: {error}") from None
    except ChecksumError:
        raise PipelineError(f"Cannot {verb} {uri}: it was damaged on its way. Run again.") from None
    except json.JSONDecodeError:
        raise PipelineError(f"Cannot {verb} {uri}: what answers is not Cloud Storage.") from None
