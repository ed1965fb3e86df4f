"""A webhook on loopback that keeps what it is told."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace


@contextmanager
def listening_webhook():
    """`statuses` are the next answers; after them it accepts."""
    hook = SimpleNamespace(received=[], statuses=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = hook.statuses.pop(0) if hook.statuses else 200
            hook.received += [body] * (status == 200)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        hook.url = f"http://127.0.0.1:{server.server_port}/secret-token"
        yield hook
        server.shutdown()
