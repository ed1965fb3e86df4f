"""Letting Dagster's run monitoring notice a run whose process has died, so that its pool slot comes free.

A run holds a file lock while it lasts, and the kernel releases the lock however the process ends.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

# These have no public name, though a launcher's health check must return them.
from dagster._core.launcher import CheckRunHealthResult, WorkerStatus


@contextmanager
def alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    path = _lock_file(instance, run_id)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".new").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        path.with_suffix(".new").rename(path)  # So the file is never seen unlocked while the run lives.
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


class WatchedRunLauncher(dg.DefaultRunLauncher):
    """Dagster's default launcher, plus a health check that tells whether a run's process is alive."""

    @property
    def supports_check_run_worker_health(self) -> bool:
        return True

    def check_run_worker_health(self, run: dg.DagsterRun) -> CheckRunHealthResult:
        try:
            with _lock_file(self._instance, run.run_id).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (FileNotFoundError, BlockingIOError):
            return CheckRunHealthResult(WorkerStatus.RUNNING)
        return CheckRunHealthResult(WorkerStatus.FAILED, "the run's process has died")


def _lock_file(instance: dg.DagsterInstance, run_id: str) -> Path:
    return Path(instance.root_directory, "alive", run_id)
