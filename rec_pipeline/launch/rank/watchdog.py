"""Ending a rank on a signal, or when its launcher or parent process has died.

This runs in a thread, because the main one may be waiting in a collective that will never finish.
"""

import os
import select
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from rec_pipeline.errors import StoppedError
from rec_pipeline.launch.torchrun import LIFELINE

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


class Watchdog:
    def __init__(self, grace: float, on_stop: Callable[[StoppedError], None]) -> None:
        self._grace, self._on_stop = grace, on_stop
        self._stop: Event | None = None
        self._parent = os.getppid()
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        Thread(target=self._watch, name="watchdog", daemon=True).start()

    @contextmanager
    def graceful(self, stop: Event) -> Iterator[None]:
        """Inside this block, a stop request sets `stop` and leaves the rank time to save before it ends."""
        self._stop = stop
        try:
            yield
        finally:
            self._stop = None

    def _watch(self) -> None:
        cause = self._wait_for_cause()
        if self._stop:
            self._stop.set()
            time.sleep(self._grace)
        try:
            self._on_stop(StoppedError(f"The run was stopped {cause}. Run again to go on."))
        finally:
            with suppress(OSError):  # Each rank leads a process group; its compilers go with it.
                os.killpg(os.getpid(), signal.SIGKILL)
            os._exit(1)

    def _wait_for_cause(self) -> str:
        watched = [self._signals, *([0] if os.environ.get(LIFELINE) else [])]
        while os.getppid() == self._parent:
            ready, _, _ = select.select(watched, [], [], 0.5)
            if self._signals in ready and (arrived := _SIGNALS.intersection(os.read(self._signals, 64))):
                return f"by {signal.Signals(arrived.pop()).name}"
            if 0 in ready:
                return "because its launcher ended"
        return "because the process that started it ended"
