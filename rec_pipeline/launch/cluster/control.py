"""The folder in the store through which a launcher and the nodes of one submission talk.

`order.json` is written once. The launcher keeps rewriting `beat.json`. Each node writes numbered letters,
which the launcher removes as it reads them. Either side takes long silence for the other's end, each by
its own clock, and only while the store works.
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

_LETTER = re.compile(r"node-(\d+)-(\d+)\.json")
LONGEST_SILENCE = 300


class Order(BaseModel):
    format: int = FORMAT
    code: str
    """The launcher's `code_digest`."""
    job: dict[str, Any]
    """A `Job`, which only the same code can be trusted to read."""
    environment: dict[str, str]


class Heartbeat(BaseModel):
    format: int = FORMAT
    count: int = 0
    endpoint: str | None = None
    """Where torchrun's agents meet. It is set once all nodes have arrived."""
    over: bool = False
    """All ranks have answered, or never will."""


class Ending(BaseModel):
    results: Results = Results()
    refusal: str | None = None
    """Why the node could not take the job."""
    signalled: bool = False
    """It was told to stop while the job was not yet over: by the cluster, then, and not by the launcher."""
    abandoned: bool = False
    """It stopped because the launcher's heartbeats did not reach it."""


class NodeReport(BaseModel):
    format: int = FORMAT
    address: str
    """The node's host name. On node 0 it ends in the port of the rendezvous."""
    output: str = ""
    messages: list[str] = []
    """Of Dagster Pipes."""
    ending: Ending | None = None


class ControlChannel:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._letters: Counter[int] = Counter()
        """By node: how many have been sent, or received."""

    def write_order(self, order: Order) -> None:
        files.create(files.join(self.uri, "order.json"), order.model_dump_json().encode())

    def read_order(self) -> Order:
        uri = files.join(self.uri, "order.json")
        return parse_stored(Order, files.read_bytes(uri), uri)

    def write_beat(self, beat: Heartbeat) -> None:
        with files.scratch_folder(near=self.uri) as folder:
            (folder / "beat").write_text(beat.model_dump_json())
            files.move_in(folder / "beat", files.join(self.uri, "beat.json"))

    def read_beat(self) -> Heartbeat:
        uri = files.join(self.uri, "beat.json")
        return parse_stored(Heartbeat, files.read_bytes(uri), uri)

    def send(self, node: int, letter: NodeReport) -> None:
        """If this fails, the same letter can be sent again and arrives once."""
        name = f"node-{node}-{self._letters[node]:09d}.json"
        files.create(files.join(self.uri, name), letter.model_dump_json().encode())
        self._letters[node] += 1

    def receive(self) -> Iterator[tuple[int, NodeReport]]:
        """New letters with their node's number, each node's in order."""
        for name in filter(None, map(_LETTER.fullmatch, files.list_names(self.uri))):
            node, number, uri = int(name[1]), int(name[2]), files.join(self.uri, name[0])
            if number == self._letters[node]:
                letter = parse_stored(NodeReport, files.read_bytes(uri), uri)
                self._letters[node] += 1
                yield node, letter
            if number < self._letters[node]:
                files.remove(uri)


class Pace:
    """When to ask again: often at first, so that a short job is quick, and in the end every `longest` s."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest = shortest, longest
        self._started = self._next = time.monotonic()

    def is_due(self) -> bool:
        if (now := time.monotonic()) < self._next:
            return False
        self._next = now + min(max((now - self._started) / 30, self._shortest), self._longest)
        return True


def silence(compute: ComputeSettings) -> float:
    """Seconds without a sign after which a node, or the launcher, counts as gone."""
    return min(compute.timeout, LONGEST_SILENCE)


@cache
def code_digest() -> str:
    """Of the library's source. Other code on a node would make an artifact that is not what its name says."""
    digest, root = hashlib.sha256(), Path(__file__).parents[2]
    for path in sorted(root.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
