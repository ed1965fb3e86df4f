"""Keeping a service on the store's champion."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import Any

from rec_pipeline.config.model import task_of
from rec_pipeline.config.project import Project
from rec_pipeline.serving.by_task import server_for
from rec_pipeline.serving.opening import champion_bundle, open_bundle
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)


class Follower:
    """A new service is made beside the old one and then takes its place, so no request finds neither."""

    service: Any
    """Of the type that the task's module in `by_task` loads."""

    def __init__(self, project: Project) -> None:
        self.project, self._store = project, Store(project.store)
        self.task = task_of(champion_bundle(self._store).settings)
        self._loaded: object = None
        self.problem: str | None = None
        """Why the latest look failed. What was loaded before is still being served."""
        self.refresh()

    def refresh(self) -> None:
        bundle, server = champion_bundle(self._store), server_for(self.task)
        state = (bundle.version, server.watched(self._store, self.project))
        if state != self._loaded:
            bundle = open_bundle(bundle.uri, self.task)
            self.service, self._loaded = server.load(self._store, bundle, self.project), state
            log.info("Serving the bundle %s.", bundle.version)

    @contextmanager
    def following(self) -> Iterator[None]:
        stop = Event()
        Thread(target=self._follow, args=[stop], name="follower", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _follow(self, stop: Event) -> None:
        while not stop.wait(self.project.serve.poll_seconds):
            try:
                self.refresh()
                self.problem = None
            except Exception as error:  # Whatever it is, the model that works goes on serving.
                if str(error) != self.problem:
                    log.warning("Still serving %s: %s", self.service.artifact.version, error)
                self.problem = str(error)
