"""Tolerating outages of the store and of the scheduler's API."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rec_pipeline.config.compute import ComputeSettings
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.launch.cluster.control import silence

log = logging.getLogger(__name__)


def longest_outage(compute: ComputeSettings) -> float:
    """The longest outage of the store or the scheduler that a job survives, in seconds."""
    return max(compute.timeout, 6 * silence(compute))


class OutageTracker:
    """Tracks the health of something that is polled: the store, or the scheduler."""

    def __init__(self, compute: ComputeSettings, show: Callable[[str], None]) -> None:
        self._limit, self._longest_step = longest_outage(compute), silence(compute) / 4
        self._show = show
        self._polled_at = self._failing_since = time.monotonic()
        self.error: PipelineError | None = None
        """The last poll's error, if it failed."""
        self.uptime = 0.0
        """Seconds in which polls have worked. Heartbeats are timed by this, so outages do not count."""

    @contextmanager
    def polling(self) -> Iterator[None]:
        """Records a failure of the block, and does not raise it."""
        try:
            yield
        except PipelineError as error:
            if not self.error:
                self._failing_since = time.monotonic()
                self._show(f"{error} Trying again.")
            self.error = error
        else:
            self.error = None
            self.uptime += min(time.monotonic() - self._polled_at, self._longest_step)
        self._polled_at = time.monotonic()

    def require(self, refusals_for: float = float("inf")) -> None:
        """Raises the last error if the outage is too long: for an `InputError`, `refusals_for` seconds."""
        limit = min(self._limit, refusals_for) if isinstance(self.error, InputError) else self._limit
        if self.error and self._polled_at - self._failing_since > limit:
            raise self.error


def retry(action: Callable[[], None], seconds: float) -> None:
    """Repeats `action` until it works or the time is up. An `InputError` is raised at once."""
    deadline, pause = time.monotonic() + seconds, 0.5
    while True:
        try:
            return action()
        except PipelineError as error:
            if isinstance(error, InputError) or time.monotonic() + pause > deadline:
                raise
            if pause == 0.5:
                log.warning("%s Trying again for %g s.", error, seconds)
        time.sleep(pause)
        pause = min(2 * pause, 10)
