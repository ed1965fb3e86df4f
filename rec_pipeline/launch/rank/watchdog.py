"""Ending a rank when it is told to, or when those who started it are gone.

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
    def __init__(self, grace: float, last_words: Callable[[StoppedError], None]) -> None:
        self._grace, self._last_words = grace, last_words
        self._stop: Event | None = None
        self._parent = os.getppid()
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        Thread(target=self._watch, name="watchdog", daemon=True).start()

    @contextmanager
    def patient(self, stop: Event) -> Iterator[None]:
        """Inside the block, `stop` is set first and the rank gets time to save. Elsewhere it ends at once."""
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
            self._last_words(StoppedError(f"The run was stopped {cause}. Run again to go on."))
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
