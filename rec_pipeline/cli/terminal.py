"""Progress and warnings on standard error; results on standard output."""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from rec_pipeline import progress

_SECONDS_BETWEEN_LINES = 15


def escaped(text: str) -> str:
    """Replaces control characters, except line feeds, with their Python escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


class _Console(Console):
    """A console that escapes control characters, since any string can hold users' text."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escaped(text), **options)


out = _Console(highlight=False, markup=False, emoji=False)
err = _Console(highlight=False, markup=False, emoji=False, stderr=True)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, default=str), flush=True)


def printable(text: object) -> str:
    """Users' text on one line, with control characters replaced by spaces."""
    return " ".join("".join(char if char.isprintable() else " " for char in str(text)).split())


def complain(label: str, message: str) -> None:
    err.print(
        Text.assemble((f"{label}: ", "bold red" if label == "Error" else "yellow"), escaped(message)),
        soft_wrap=True,
    )


class Messages(logging.Handler):
    """Prints log records. Several steps read the same files, so a warning is not repeated at once."""

    _last: str | None = None
    _shown: ClassVar[set[str] | None] = None

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            err.print(record.getMessage(), soft_wrap=True)
        elif record.getMessage() != self._last and record.getMessage() not in (self._shown or ()):
            complain("Warning", record.getMessage())
        self._last = record.getMessage()
        if self._shown is not None:
            self._shown.add(self._last)

    @classmethod
    @contextmanager
    def each_warning_once(cls) -> Iterator[None]:
        """For a command that makes several runs on the same files."""
        cls._shown = set()
        try:
            yield
        finally:
            cls._shown = None


class _Bars:
    """A progress bar for each stage. Without a terminal, it prints a line periodically."""

    def __init__(self) -> None:
        self.display = Progress(
            TextColumn("{task.description}"),
            BarColumn(24),
            TaskProgressColumn(),
            TextColumn("{task.fields[bound]}"),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.fields[note]}", markup=False),
            console=err,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not err.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._printed_at = time.monotonic()

    def advance(self, update: progress.Update) -> None:
        if update.stage not in self._tasks:
            self._tasks[update.stage] = self.display.add_task(
                update.stage, completed=update.done, note="", bound=""
            )
        number, bound = self._tasks[update.stage], "at most" if update.may_end_early else ""
        self.display.update(
            number, completed=update.done, total=update.total, note=escaped(update.note), bound=bound
        )
        if not err.is_terminal and time.monotonic() - self._printed_at >= _SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            task = self.display.tasks[number]
            left = f", {bound or 'about'} {task.time_remaining:.0f} s left" if task.time_remaining else ""
            note = f" ({update.note})" if update.note else ""
            err.print(f"{update.stage}: {task.percentage:.0f}%{left}{note}", soft_wrap=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    bars, log, warnings = _Bars(), logging.getLogger("rec_pipeline"), Messages(logging.WARNING)
    log.addHandler(warnings)
    try:
        with bars.display if err.is_terminal else nullcontext(), progress.listening(bars.advance):
            yield
    finally:
        log.removeHandler(warnings)
