"""The connection to Google Cloud Storage: credentials, retries, and what failures are called."""

import asyncio
import base64
import functools
import inspect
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
import requests
from gcsfs.core import GCSFileSystem
from gcsfs.retry import ChecksumError, HttpError, NonRetryableError
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError, TransportError

from rec_pipeline.errors import InputError, PipelineError

PATIENCE_VARIABLE = "REC_PIPELINE_GCS_PATIENCE"
DEFAULT_PATIENCE = 30.0
"""Seconds for which a request is repeated after its first failure."""

TIMEOUT = aiohttp.ClientTimeout(total=600, sock_connect=15, sock_read=30)
"""For one request, which moves a chunk of a large file at most."""

_PASSING_STATUSES = (408, 429, 500, 503, 504)
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_SIGN_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to the path of "
    "a credentials file."
)

# gcsfs's own retries wait a second or more, log tracebacks, and do not look at what arrived.
_request_once = inspect.unwrap(GCSFileSystem._request)


class _GaveUp(Exception):
    pass


class _Client(GCSFileSystem):
    cachable = False

    async def _request(self, method: str, path: str, *args: str, **options: Any) -> Any:
        if method == "DELETE" and "upload_id=" in path:
            # gcsfs cancels an upload that has failed. The first failure is the one to report.
            with suppress(Exception):
                await _request_once(self, method, path, *args, **options)
            return None, {}, None, b""
        patience, deadline, pause = _patience(), math.inf, 0.05
        while True:
            try:
                status, headers, info, body = await _request_once(self, method, path, *args, **options)
                if _is_whole(path, status, headers, body):
                    return status, headers, info, body
                raise aiohttp.ClientPayloadError
            except Exception as error:
                if (fault := _passing_fault(error)) is None:
                    raise
            deadline = min(deadline, time.monotonic() + patience)
            if (left := deadline - time.monotonic()) <= 0:
                raise _GaveUp(f"{fault}, still after {patience:g} s of retries") from None
            await asyncio.sleep(min(left, pause * random.uniform(1, 2)))
            pause = min(2 * pause, 4)


def _patience() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or str(DEFAULT_PATIENCE)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"{PATIENCE_VARIABLE} must be a number of seconds, not {text!r}.")


def _is_whole(url: str, status: int, headers: Any, body: bytes) -> bool:
    """HTTP only notices a short body when its length was announced, which a proxy need not do."""
    if "alt=media" in url:
        if span := re.match(r"bytes (\d+)-(\d+)", headers.get("Content-Range", "")):
            return len(body) == max(0, int(span[2]) - int(span[1]) + 1)
        if checksum := re.search(r"crc32c=([^,\s]+)", ",".join(headers.getall("X-Goog-Hash", []))):
            return google_crc32c.Checksum(body).digest() == base64.b64decode(checksum[1])
    elif status == 200 and "Content-Length" not in headers and "json" in headers.get("Content-Type", ""):
        try:
            json.loads(body)
        except ValueError:
            return False
    return True


def _passing_fault(error: Exception) -> str | None:
    """What went wrong, if another try may succeed. Never the error's text, which can hold signed URLs."""
    match error:
        case HttpError(code=code) if code in _PASSING_STATUSES:
            return f"the service answers with status {code}"
        case requests.exceptions.ProxyError():  # How gcsfs reports this status.
            return "the service answers with status 502"
        case aiohttp.ClientPayloadError():
            return "the answer arrives cut off or damaged"
        case TimeoutError():
            return "the service does not answer"
        case aiohttp.ClientConnectorError():
            return f"no connection can be made to {error.host}:{error.port}"
        case aiohttp.ClientError() | ConnectionError():
            return "the connection breaks"
    cause: BaseException | None = error
    while cause and not (isinstance(cause, TransportError) or getattr(cause, "retryable", False)):
        cause = cause.__cause__
    return "the credentials cannot be refreshed" if cause else None


@functools.cache
def _connect(process: int, emulator: str) -> GCSFileSystem:
    """One client for each process: its event loop's thread does not survive a fork."""
    return _Client(
        token="anon" if emulator else _default_credentials(),
        endpoint_url=emulator or None,
        consistency="md5",
        use_listings_cache=False,
        requests_timeout=TIMEOUT,
        # Objects are read as they are stored, so that sizes, ranges and checksums hold for gzipped ones.
        session_kwargs={"auto_decompress": False, "headers": {"Accept-Encoding": "identity"}},
    )


def _default_credentials() -> Credentials:
    try:
        with warnings.catch_warnings(action="ignore"):  # About quota projects, which storage does not need.
            return google.auth.default(scopes=[_SCOPE])[0]
    except OSError as error:  # The credentials file is a folder, or cannot be read.
        raise GoogleAuthError from error


def _emulator() -> str:
    host = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
    return host if not host or "://" in host else f"http://{host}"


@contextmanager
def client(verb: str, uri: str) -> Iterator[GCSFileSystem]:
    """gcsfs, with its failures turned into messages. Statuses 404 and 412 are left to the caller."""
    cannot = f"Cannot {verb} {uri}"
    try:
        yield _connect(os.getpid(), _emulator())
    except (FileNotFoundError, FileExistsError):
        raise
    except _GaveUp as error:
        raise PipelineError(f"{cannot}: {error}. Run again later, or raise {PATIENCE_VARIABLE}.") from None
    except ChecksumError:
        raise PipelineError(f"{cannot}: it was damaged on its way. Run again.") from None
    except (GoogleAuthError, NonRetryableError):
        # Not Google's own words: they quote the variable, into which people paste the key itself.
        raise InputError(f"{cannot}: there are no usable Google credentials. {_SIGN_IN}") from None
    except HttpError as error:
        if error.code == 401:
            raise InputError(f"{cannot}: the Google credentials were refused. {_SIGN_IN}") from None
        kind = InputError if error.code == 400 else PipelineError
        raise kind(f"{cannot}: the service answers with status {error.code}.") from None
    except (OSError, ValueError) as error:
        # gcsfs gives statuses 403 and 400 as text: a line with the request's URL, then the service's reason.
        request, _, reason = str(error).partition("\n")
        reason = " ".join(reason.split())[:300]
        if request.startswith("Forbidden"):
            role = "objectViewer" if verb in ("read", "list") else "objectUser"
            raise InputError(
                f"{cannot}: access is denied. The account needs roles/storage.{role} on the bucket. {reason}"
            ) from None
        if request.startswith("Bad Request"):
            raise InputError(f"{cannot}: {reason}") from None
        if isinstance(error, json.JSONDecodeError):
            raise PipelineError(f"{cannot}: what answers is not Cloud Storage.") from None
        raise
