"""Letting Dagster's run monitoring notice a run whose process has died, so that its pool slot comes free.

A run holds a file lock while it lasts, and the kernel releases the lock however the process ends.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg

# These have no public name, though a launcher's methods take and return them.
from dagster._core.launcher import CheckRunHealthResult, LaunchRunContext, WorkerStatus


@contextmanager
def alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Writes nothing in an instance that is not watched, whose root may be read-only."""
    path = _folder(instance) / run_id
    if not os.access(path.parent, os.W_OK):
        yield
        return
    new = path.with_suffix(f".{os.getpid()}")  # Each step may have a process of its own.
    with new.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        new.rename(path)  # So the file is never seen unlocked while the run lives.
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def watch(instance: dg.DagsterInstance) -> None:
    """Has the instance's later runs hold their locks."""
    with suppress(OSError):
        _folder(instance).mkdir(exist_ok=True)


class WatchedRunLauncher(dg.DefaultRunLauncher):
    """Dagster's default launcher, plus a health check that tells whether a run's process is alive."""

    def launch_run(self, context: LaunchRunContext) -> None:
        watch(self._instance)
        super().launch_run(context)

    @property
    def supports_check_run_worker_health(self) -> bool:
        return True

    def check_run_worker_health(self, run: dg.DagsterRun) -> CheckRunHealthResult:
        try:
            with (_folder(self._instance) / run.run_id).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (FileNotFoundError, BlockingIOError):
            return CheckRunHealthResult(WorkerStatus.RUNNING)
        return CheckRunHealthResult(WorkerStatus.FAILED, "the run's process has died")


def _folder(instance: dg.DagsterInstance) -> Path:
    return Path(instance.root_directory, "alive")
