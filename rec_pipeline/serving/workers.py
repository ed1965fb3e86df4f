"""Several processes that answer on one socket. They share a temporary folder for arrays and counts."""

import logging
import multiprocessing
import os
import pickle
import shutil
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Thread

from prometheus_client.multiprocess import mark_process_dead
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.supervisors import Multiprocess

from rec_pipeline.errors import PipelineError
from rec_pipeline.serving.balancing import Balancer, remove_worker
from rec_pipeline.serving.shared_arrays import FOLDER_VARIABLE
from rec_pipeline.storage import files

log = logging.getLogger(__name__)

_HUNG_SECONDS = 60
_FAILURE = "failure.pickle"


def run_workers(
    load_app: Callable[[], ASGIApp], configure: Callable[..., Config], listener: socket.socket, count: int
) -> None:
    """Returns after SIGINT or SIGTERM. If a worker cannot load its app, all end, and its error is raised."""
    with files.scratch_folder() as folder:
        os.environ.update({FOLDER_VARIABLE: str(folder), "PROMETHEUS_MULTIPROC_DIR": str(folder)})
        start = partial(_start_worker, load_app, folder)
        config = configure(start, factory=True, workers=count, timeout_worker_healthcheck=_HUNG_SECONDS)
        _Supervisor(config, [listener]).run()
        if (folder / _FAILURE).exists():
            raise pickle.loads((folder / _FAILURE).read_bytes())


class _Supervisor(Multiprocess):
    """uvicorn's replaces a worker that has died or hangs. This one also takes it out of the counts."""

    _known: frozenset[int | None] = frozenset()

    def keep_subprocess_alive(self) -> None:
        for process in self.processes:
            self._known |= {process.pid}
            process.child_conn.close()  # Or a ping to a dying worker would wait for the whole timeout.
        super().keep_subprocess_alive()
        running = frozenset(process.pid for process in self.processes)
        for pid in self._known - running:
            mark_process_dead(pid)
            remove_worker(Path(os.environ[FOLDER_VARIABLE]), pid)
        self._known = running


def _start_worker(load_app: Callable[[], ASGIApp], folder: Path) -> ASGIApp:
    Thread(target=_end_with_supervisor, args=[folder], daemon=True).start()
    try:
        return Balancer(load_app(), folder, os.getpid())
    except PipelineError as error:
        failure = error
    except Exception as error:
        log.exception("A worker could not start.")
        failure = PipelineError(f"A worker could not start: {error!r}")
    files.write(str(folder / _FAILURE), pickle.dumps(failure))
    sys.exit(STARTUP_FAILURE)


def _end_with_supervisor(folder: Path) -> None:
    """If that is killed, no worker is left to hold the port, and no history stays on the disk."""
    supervisor = multiprocessing.parent_process()
    assert supervisor
    supervisor.join()
    shutil.rmtree(folder, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)
