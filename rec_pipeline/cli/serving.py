"""`serve`: the champion over HTTP."""

import gc
import logging
import socket
from contextlib import suppress

import torch
import uvicorn

from rec_pipeline.cli.terminal import Messages, err
from rec_pipeline.config.project import Project
from rec_pipeline.errors import InputError
from rec_pipeline.serving.api import create_app
from rec_pipeline.tasks.registry import load_champion

log = logging.getLogger("rec_pipeline")


def serve_champion(project: Project, host: str, port: int) -> None:
    log.addHandler(Messages())
    log.setLevel(logging.INFO)
    torch.set_num_threads(project.compute.threads or 1)  # One request is too small for more threads.
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"Cannot listen on --host {host} and --port {port}: {error.strerror}.") from None
    # asyncio sets this only on sockets that it made, and without it each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    gc.freeze()  # A full collection would walk all of torch's objects in the middle of a request.
    reloader = load_champion(project)
    err.print(
        f"Listening at http://{host}:{port}, described by /openapi.json. Ctrl-C ends it.", soft_wrap=True
    )
    config = uvicorn.Config(create_app(reloader, project.serve), log_level="warning", access_log=False)
    with reloader.following(), suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
