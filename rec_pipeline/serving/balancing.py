"""Spreading busy connections over a server's workers.

A connection stays with the worker that happened to accept it, so one worker can have a queue while another is
idle. The busier one then answers with `Connection: close`, and the client connects anew.
"""

import os
from contextlib import suppress
from pathlib import Path
from time import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ROUND = 0.05
"""In seconds, as is the next. A worker gives up at most one connection in a round."""
_ACTIVE = 0.25
"""A connection counts for so long after a request."""


class Balancer:
    """Middleware. Each worker has a file in the `folder`, whose length counts its connections."""

    def __init__(self, app: ASGIApp, folder: Path, worker: int) -> None:
        self._app, self._file = app, folder / f"{worker}.connections"
        self._file.touch()
        self._last_requests: dict[object, float] = {}
        self._round_start, self._busy_seconds = time(), 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start = self._last_requests[scope["client"]] = time()

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start" and self._has_too_many(start):
                self._last_requests.pop(scope["client"], None)
                message = {**message, "headers": [*message.get("headers", ()), (b"connection", b"close")]}
            await send(message)

        await self._app(scope, receive, sending)

    def _has_too_many(self, start: float) -> bool:
        """At the end of a round: whether it was busy for most of it, with two more than another worker."""
        now = time()
        self._busy_seconds += now - start
        if 0 <= (seconds := now - self._round_start) < _ROUND:
            return False
        was_busy, self._round_start, self._busy_seconds = self._busy_seconds > seconds / 2, now, 0.0
        self._last_requests = {one: last for one, last in self._last_requests.items() if now - last < _ACTIVE}
        with suppress(OSError):  # A worker has just been replaced, or the server is ending.
            os.truncate(self._file, count := len(self._last_requests))
            os.utime(self._file)
            return was_busy and count >= 2 + min(self._counts(now), default=count)
        return False

    def _counts(self, now: float) -> list[int]:
        """A worker without requests does not renew its count."""
        states = [file.stat() for file in self._file.parent.glob("*.connections")]
        return [one.st_size if now - one.st_mtime < _ACTIVE else 0 for one in states]


def remove_worker(folder: Path, worker: int | None) -> None:
    (folder / f"{worker}.connections").unlink(missing_ok=True)
