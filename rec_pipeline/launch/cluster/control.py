"""The control channel: a folder in the store through which a launcher and its nodes exchange messages.

The launcher writes `request.json` once, and keeps rewriting `heartbeat.json`. Each node writes numbered
reports, which the launcher removes as it reads them. After a long silence each side treats the other as
dead. It measures the silence by its own clock, and only while the store works.
"""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rec_pipeline.config.compute import ComputeSettings
from rec_pipeline.launch.results import Results
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, parse_stored

_REPORT_NAME = re.compile(r"node-(\d+)-(\d+)\.json")
LONGEST_SILENCE = 300


class JobRequest(BaseModel):
    format: int = FORMAT
    code: str
    """The launcher's `code_digest`."""
    job: dict[str, Any]
    """A serialized `Job`. A node parses it only if it runs the same code."""
    environment: dict[str, str]


class Heartbeat(BaseModel):
    format: int = FORMAT
    count: int = 0
    endpoint: str | None = None
    """The address of torchrun's rendezvous. It is set once all nodes have reported."""
    over: bool = False
    """The job has finished or failed, so the nodes should stop."""


class NodeExit(BaseModel):
    results: Results = Results()
    refusal: str | None = None
    """Why the node could not take the job."""
    signalled: bool = False
    """The node got a signal before the job was over, so the cluster stopped it, not the launcher."""
    abandoned: bool = False
    """The node stopped because the launcher's heartbeats did not reach it."""


class NodeReport(BaseModel):
    format: int = FORMAT
    address: str
    """The node's host name. On node 0 it ends in the port of the rendezvous."""
    output: str = ""
    messages: list[str] = []
    """The ranks' new Dagster Pipes messages."""
    ending: NodeExit | None = None


class ControlChannel:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._counts: Counter[int] = Counter()
        """The number of reports sent or received so far, by node."""

    def write_request(self, request: JobRequest) -> None:
        files.create(files.join(self.uri, "request.json"), request.model_dump_json().encode())

    def read_request(self) -> JobRequest:
        uri = files.join(self.uri, "request.json")
        return parse_stored(JobRequest, files.read_bytes(uri), uri)

    def write_heartbeat(self, heartbeat: Heartbeat) -> None:
        files.write(files.join(self.uri, "heartbeat.json"), heartbeat.model_dump_json().encode())

    def read_heartbeat(self) -> Heartbeat:
        uri = files.join(self.uri, "heartbeat.json")
        return parse_stored(Heartbeat, files.read_bytes(uri), uri)

    def send(self, node: int, report: NodeReport) -> None:
        """Safe to retry: a report that is sent twice is received once."""
        name = f"node-{node}-{self._counts[node]:09d}.json"
        files.create(files.join(self.uri, name), report.model_dump_json().encode())
        self._counts[node] += 1

    def receive(self) -> Iterator[tuple[int, NodeReport]]:
        """Yields the new reports with their node's number. Each node's reports come in order."""
        for name in filter(None, map(_REPORT_NAME.fullmatch, files.list_names(self.uri))):
            node, number, uri = int(name[1]), int(name[2]), files.join(self.uri, name[0])
            if number == self._counts[node]:
                report = parse_stored(NodeReport, files.read_bytes(uri), uri)
                self._counts[node] += 1
                yield node, report
            if number < self._counts[node]:
                files.remove(uri)


class PollTimer:
    """Backs off from polling every `shortest` seconds, which keeps short jobs quick, to every `longest`."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest = shortest, longest
        self._started = self._next = time.monotonic()

    def is_due(self) -> bool:
        if (now := time.monotonic()) < self._next:
            return False
        self._next = now + min(max((now - self._started) / 30, self._shortest), self._longest)
        return True


def silence(compute: ComputeSettings) -> float:
    """Seconds without a message after which a node, or the launcher, counts as dead."""
    return min(compute.timeout, LONGEST_SILENCE)


@cache
def code_digest() -> str:
    """A hash of the library's source. With other code, a node's artifact would not match its version."""
    digest, root = hashlib.sha256(), Path(__file__).parents[2]
    for path in sorted(root.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
