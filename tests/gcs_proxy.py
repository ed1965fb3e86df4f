"""A proxy in front of the storage emulator. It injects faults, and adds what the real service does and the
emulator does not: generation preconditions, listings in pages, and repeatable upload chunks."""

import http.client
import json
import re
import sys
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal
from urllib.parse import parse_qsl, quote, unquote, urlsplit

Kind = int | Literal["drop", "stall", "lose_answer", "cut", "cut_unannounced", "flip"]
"""A status to answer with, or:
drop             close the connection without passing the request on
stall            never answer
lose_answer      pass the request on, then close the connection
cut              announce the body's length and send half of it
cut_unannounced  send half of the body and no length, so that only its content shows the loss
flip             change the body's last byte
"""


@dataclass
class Fault:
    kind: Kind
    times: int | None
    method: str | None
    path: str
    after: int
    hits: int = 0

    def strikes(self, method: str, target: str) -> bool:
        if self.hits == self.times or self.method not in (None, method) or self.path not in target:
            return False
        self.after -= 1
        self.hits += self.after < 0
        return self.after < 0


@dataclass
class Answer:
    status: int
    body: bytes
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})

    @classmethod
    def error(cls, status: int) -> "Answer":
        return cls(status, json.dumps({"error": {"code": status, "message": "From the proxy."}}).encode())


class FaultProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, emulator: tuple[str, int], address: str = "127.0.0.1") -> None:
        super().__init__((address, 0), _Handler)
        self.emulator = emulator
        self.url = f"http://{address}:{self.server_port}"
        self.environment = {"STORAGE_EMULATOR_HOST": self.url, "NO_GCE_CHECK": "true"}
        self.environment["GCSFS_NO_TELEMETRY"] = "true"  # On Google's machines it asks the metadata server.
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        """Forgets all faults and requests."""
        self.faults: list[Fault] = []
        self.requests: list[tuple[str, str]] = []
        """The method and the decoded target of each request. An upload's target ends in the object's name."""
        self.authorizations: set[str] = set()
        self.ranges: list[str | None] = []
        """The Range header of each download."""
        self.page_size = 1000
        self._last_chunks: dict[str, tuple[str, Answer]] = {}

    def new_bucket(self) -> str:
        name = f"bucket-{uuid.uuid4().hex[:8]}"
        body = json.dumps({"name": name}).encode()
        assert self._ask("POST", "/storage/v1/b", {"Content-Type": "application/json"}, body).status == 200
        return f"gs://{name}"

    def inject(
        self, kind: Kind, times: int | None = 1, method: str | None = None, path: str = "", after: int = 0
    ) -> Fault:
        """Spoils requests whose target contains `path`: `times` of them (None: all), `after` some pass."""
        self.faults.append(Fault(kind, times, method, path, after))
        return self.faults[-1]

    def handle_error(self, request, client_address) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # Clients get killed in tests.
            super().handle_error(request, client_address)

    def admit(self, method: str, target: str, body: bytes) -> Kind | None:
        """Records a request, and says which fault it meets."""
        text = unquote(target)
        if text.startswith("/upload/"):
            text += f" {_object_name(target, body)}"
        with self._lock:
            self.requests.append((method, text))
            return next((fault.kind for fault in self.faults if fault.strikes(method, text)), None)

    def forward(self, method: str, target: str, headers: dict[str, str], body: bytes) -> Answer:
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        with self._lock:  # A precondition and its write are one step.
            upload, span = query.get("upload_id"), headers.get("Content-Range")
            if upload and span and self._last_chunks.get(upload, [None])[0] == span:
                return self._last_chunks[upload][1]
            if "ifGenerationMatch" in query and query["ifGenerationMatch"] != self._generation(target, body):
                return Answer.error(412)
            if "generation" in query and query["generation"] != self._generation(target, body):
                return Answer.error(404)
            answer = self._ask(method, target, headers, body)
            if query.get("alt") == "media":
                self.ranges.append(headers.get("Range"))
                answer.headers["X-Goog-Generation"] = self._generation(target, body)
            if upload and span:
                self._last_chunks[upload] = (span, answer)
        if method == "GET" and url.path.endswith("/o") and answer.status == 200:
            return self._page(json.loads(answer.body), query)
        return Answer.error(416) if answer.status == 206 and not answer.body else answer

    def _generation(self, target: str, body: bytes) -> str:
        """That of the object which a request is about; 0 if there is none."""
        bucket = re.search(r"/b/([^/]+)", target)[1]
        answer = self._ask("GET", f"/storage/v1/b/{bucket}/o/{quote(_object_name(target, body), safe='')}")
        return json.loads(answer.body)["generation"] if answer.status == 200 else "0"

    def _page(self, listing: dict, query: dict[str, str]) -> Answer:
        start = int(query.get("pageToken", 0))
        end = start + min(self.page_size, int(query.get("maxResults", self.page_size)))
        page = {"kind": listing["kind"]}
        for name in ("items", "prefixes"):
            if entries := listing[name][start:end]:
                page[name] = entries
            if len(listing[name]) > end:
                page["nextPageToken"] = str(end)
        return Answer(200, json.dumps(page).encode())

    def _ask(self, method: str, target: str, headers: dict | None = None, body: bytes = b"") -> Answer:
        connection = http.client.HTTPConnection(*self.emulator, timeout=60)
        try:
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            kept = {name: value for name, value in response.getheaders() if name.lower() != "content-length"}
            return Answer(response.status, response.read(), kept)
        finally:
            connection.close()


def _object_name(target: str, body: bytes) -> str:
    url = urlsplit(target)
    query = dict(parse_qsl(url.query))
    if query.get("uploadType") == "multipart":
        return json.loads(re.search(rb"\{.*\}", body)[0])["name"]
    return query.get("name") or unquote(url.path.partition("/o/")[2])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FaultProxy

    def _handle(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.authorizations.update(self.headers.get_all("Authorization", []))
        fault = self.server.admit(self.command, self.path, body)
        if isinstance(fault, int):
            self._send(Answer.error(fault), None)
            return
        self.close_connection = self.close_connection or fault is not None
        if fault == "stall":
            self.rfile.read()  # Until the client gives up.
        elif fault != "drop":
            answer = self.server.forward(self.command, self.path, dict(self.headers), body)
            if fault != "lose_answer":
                self._send(answer, fault)

    def _send(self, answer: Answer, fault: Kind | None) -> None:
        self.send_response_only(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        if fault != "cut_unannounced":
            self.send_header("Content-Length", str(len(answer.body)))
        if fault:
            self.send_header("Connection", "close")
        self.end_headers()
        body = answer.body
        if fault == "flip" and body:
            body = body[:-1] + bytes([body[-1] ^ 1])
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "cut_unannounced") else body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle

    def log_message(self, *args) -> None:
        pass
