"""Following the files that running ranks write: their output, and their Pipes messages."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rec_pipeline import progress

log = logging.getLogger(__name__)

MESSAGES_FILE = "messages.jsonl"


class Lines:
    """Reads the complete lines that have been added to a file since the last read.

    A line that is still being written waits: an append that crosses a page becomes visible in two steps.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._position = path, 0

    def take(self) -> str:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._position)
            lines = b"".join(file.read().rpartition(b"\n")[:2])
            self._position += len(lines)
            return lines.decode(errors="replace")
        return ""


def replay(messages: Lines, others: Callable[[Any], None] = lambda _: None) -> None:
    """Repeats the ranks' new progress and warnings in this process. `others` gets Pipes' own messages."""
    for message in map(json.loads, messages.take().splitlines()):
        if message["method"] != "report_custom_message":
            others(message)
        elif "progress" in (payload := message["params"]["payload"]):
            progress.report(**payload["progress"])
        else:
            log.warning(payload["warning"])
