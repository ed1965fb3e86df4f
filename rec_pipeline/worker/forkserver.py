"""Imports each job's program, and forks a rank to run it. Its standard input is a socket to the launcher.

It never computes or opens a store itself, so there are no thread pools or connections for a fork to break.
"""

import os
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

import pandas  # noqa: F401 (PyArrow would import it in every rank)

from rec_pipeline.launch.forkserver import ForkRequest
from rec_pipeline.launch.rank.dispatch import load_program, run_rank
from rec_pipeline.tasks.registry import load_worker


def _fork(request: ForkRequest, lifeline: int) -> int:
    with request.output.open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    with suppress(Exception):  # The rank meets the same error, and reports it.
        load_program(load_worker, request.task, request.kind)
    if not (pid := os.fork()):
        os.setsid()
        os.dup2(lifeline, 0)
        os.environ.update(request.environment)
        run_rank(request.folder, load_worker)
    os.close(lifeline)
    return pid


if __name__ == "__main__":
    launcher = Connection(0)
    with suppress(EOFError, ConnectionError):
        while True:
            launcher.send(rank := _fork(launcher.recv(), recv_handle(launcher)))
            launcher.send(os.waitstatus_to_exitcode(os.waitpid(rank, 0)[1]))
    os._exit(0)
