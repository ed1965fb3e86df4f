"""Starting a single rank as a fork of a process that has imported its program, which saves seconds a step."""

import atexit
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from threading import Timer
from typing import NamedTuple

_IDLE_SECONDS = 60


class ForkRequest(NamedTuple):
    folder: Path
    output: Path
    task: str
    kind: str
    environment: dict[str, str]
    """The variables of this job alone. They are set after the imports."""


class _Server:
    """A `rec_pipeline.worker.forkserver`. It answers a request with the rank's pid, then its exit code."""

    def __init__(self, environment: Mapping[str, str], output: Path) -> None:
        self.setting = (environment, Path.cwd())
        self.connection, theirs = Pipe()
        with theirs, output.open("ab") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", "rec_pipeline.worker.forkserver"],
                env=environment,
                stdin=theirs.fileno(),
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def end(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()


_idle: dict[Timer, _Server] = {}
"""Servers that wait for another job, by the timer that will end them."""


class ForkedRank:
    """As much of a `subprocess.Popen` as running a rank takes. Closing `stdin` asks the rank to stop."""

    def __init__(self, request: ForkRequest, environment: Mapping[str, str]) -> None:
        self._server = _idle_server(environment) or _Server(environment, request.output)
        self._pid: int | None = None
        self.returncode: int | None = None
        theirs, ours = os.pipe()
        self.stdin = os.fdopen(ours, "wb")
        self._server.connection.send(request)
        send_handle(self._server.connection, theirs, self._server.process.pid)
        os.close(theirs)

    def wait(self, timeout: float | None = None) -> int:
        connection = self._server.connection
        while self.returncode is None:
            is_unwanted = self.stdin.closed and not self._pid  # Its imports are not worth waiting for.
            if not (is_unwanted or connection.poll(timeout)):
                raise subprocess.TimeoutExpired("rank", timeout or 0)
            try:
                number = connection.recv() if connection.poll() else None
            except (EOFError, ConnectionError):
                number = None
            if number is None:  # A rank stops when its server is gone.
                self._server.end()
                self.returncode = self._server.process.returncode
            elif self._pid:
                self.returncode = number
                _keep(self._server)
            else:
                self._pid = number
        return self.returncode

    def kill(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)


def _keep(server: _Server) -> None:
    timer = Timer(_IDLE_SECONDS, lambda: _retire(timer))
    timer.daemon, _idle[timer] = True, server
    timer.start()


def _take(timer: Timer) -> _Server | None:
    timer.cancel()
    return _idle.pop(timer, None)


def _retire(timer: Timer) -> None:
    if server := _take(timer):
        server.end()


def _idle_server(environment: Mapping[str, str]) -> _Server | None:
    """One that was started as a new one would be. Libraries read variables while they are imported."""
    for server in filter(None, map(_take, list(_idle))):
        if server.setting == (environment, Path.cwd()) and server.process.poll() is None:
            return server
        server.end()
    return None


@atexit.register
def _retire_all() -> None:
    for timer in list(_idle):
        _retire(timer)
