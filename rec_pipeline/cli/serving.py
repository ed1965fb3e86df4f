"""`serve`: the champion over HTTP."""

import gc
import logging
import socket
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import uvicorn

from rec_pipeline.cli.terminal import Messages, err
from rec_pipeline.config.project import Project
from rec_pipeline.errors import InputError
from rec_pipeline.serving.opening import champion_bundle
from rec_pipeline.serving.workers import run_workers
from rec_pipeline.storage.store import Store

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger("rec_pipeline")


def serve_champion(project: Project, host: str, port: int, workers: int) -> None:
    champion_bundle(Store(project.store))  # Its absence is reported before the slow imports.
    listener = _listen(host, port)
    configure = partial(uvicorn.Config, log_level="warning", access_log=False)
    address = f"Listening at http://{host}:{port}, described by /openapi.json. Ctrl-C ends it."
    if workers > 1:
        err.print(f"Starting {workers} workers. {address}", soft_wrap=True)
        run_workers(partial(_load_app, project), configure, listener, workers)
        return
    app = _load_app(project)
    err.print(address, soft_wrap=True)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(configure(app)).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"Cannot listen on --host {host} and --port {port}: {error.strerror}.") from None
    # asyncio sets this only on sockets that it made, and without it each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _load_app(project: Project) -> "FastAPI":
    gc.set_threshold(50_000)  # As in `main`, which a worker has not run.
    import torch  # The process that supervises workers needs none of these.

    from rec_pipeline.serving.api import create_app
    from rec_pipeline.tasks.registry import load_champion

    log.addHandler(Messages())
    log.setLevel(logging.INFO)
    torch.set_num_threads(project.compute.threads or 1)  # One request is too small for more threads.
    gc.freeze()  # A full collection would walk all of torch's objects in the middle of a request.
    return create_app(load_champion(project), project.serve)
