"""Passing a rank's log and progress to Dagster, through Pipes."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from dagster_pipes import PipesContext, PipesEnvVarParamsLoader, open_dagster_pipes

from rec_pipeline import progress

_SECONDS_BETWEEN_UPDATES = 0.5


@contextmanager
def reporting(is_main: bool) -> Iterator[None]:
    """Forwards the main rank's log and progress to Dagster. Without Dagster, the log goes to stderr."""
    logger = logging.getLogger("rec_pipeline")
    logger.propagate = False
    logger.setLevel(logging.INFO if is_main else logging.CRITICAL)
    if not (is_main and PipesEnvVarParamsLoader().is_dagster_pipes_process()):
        logger.handlers = [logging.StreamHandler()]
        yield
        return
    pipes = open_dagster_pipes()
    relay = _Relay(pipes)
    logger.handlers = [relay]
    try:
        with progress.listening(relay.advance):
            yield
    finally:
        pipes.close()  # Without the exception: the launcher chooses which rank's failure to show.


class _Relay(logging.Handler):
    def __init__(self, pipes: PipesContext) -> None:
        super().__init__()
        self._pipes = pipes
        self._last_update = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._pipes.report_custom_message({"warning": record.getMessage()})
        else:
            self._pipes.log.info(record.getMessage())

    def advance(self, update: progress.Update) -> None:
        if update.done == update.total or time.monotonic() - self._last_update >= _SECONDS_BETWEEN_UPDATES:
            self._last_update = time.monotonic()
            self._pipes.report_custom_message({"progress": asdict(update)})
