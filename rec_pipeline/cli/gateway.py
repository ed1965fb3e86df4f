"""The port of `rec-pipeline ui`: it serves the store's reports, and relays all else to Dagster's web server.

Dagster takes no further routes, and a tunnel carries one port. Run as `STORE PORT DAGSTER_PORT`, until
standard input closes.
"""

import asyncio
import os
import re
import sys
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus

from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle.report import PAGE, ROUTE
from rec_pipeline.storage.store import Store, model_stores

_HOST, _CHUNK = "127.0.0.1", 1 << 16
_REQUEST = re.compile(rf"GET {ROUTE}/([0-9a-f]+)[ ?]".encode())


def _page(store: str, version: str) -> tuple[HTTPStatus, str, bytes]:
    try:
        for uri in (store, *model_stores(store).values()):
            if report := Store(uri).find("report", version):
                return HTTPStatus.OK, "text/html", report.read(PAGE)
    except PipelineError as error:
        return HTTPStatus.BAD_GATEWAY, "text/plain", str(error).encode()
    return HTTPStatus.NOT_FOUND, "text/plain", f"{store} has no such report. `gc` removes old ones.".encode()


async def _answer(store: str, version: str, browser: asyncio.StreamWriter) -> None:
    status, kind, body = await asyncio.to_thread(_page, store, version)
    head = [f"HTTP/1.1 {status.value} {status.phrase}", f"Content-Type: {kind}; charset=utf-8"]
    head += [f"Content-Length: {len(body)}", "Cache-Control: no-store", "Connection: close"]
    browser.write("\r\n".join([*head, "", ""]).encode() + body)


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with closing(target), suppress(OSError):
        while data := await source.read(_CHUNK):
            target.write(data)
            await target.drain()


async def _relay(
    store: str, port: int, requests: asyncio.StreamReader, browser: asyncio.StreamWriter
) -> None:
    """Relays bytes, so WebSockets pass too. A browser waits for each answer, so a request begins a read."""
    with closing(browser), suppress(OSError):
        answers, dagster = await asyncio.open_connection(_HOST, port)
        copying = asyncio.create_task(_copy(answers, browser))
        with closing(dagster):
            while data := await requests.read(_CHUNK):
                if wanted := _REQUEST.match(data):
                    dagster.transport.pause_reading()  # type: ignore[attr-defined]
                    await _answer(store, wanted[1].decode(), browser)
                    break
                dagster.write(data)
                await dagster.drain()
        copying.cancel()


async def _serve(store: str, port: int, dagster_port: int) -> None:
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
    while True:  # The port opens only once the UI is there.
        with suppress(OSError), closing((await asyncio.open_connection(_HOST, dagster_port))[1]):
            break
        await asyncio.sleep(0.2)
    server = await asyncio.start_server(partial(_relay, store, dagster_port), _HOST, port)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
