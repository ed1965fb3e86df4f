"""Reloading the served model when the store's champion changes."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from rec_pipeline.config.model import task_of
from rec_pipeline.config.operations import ServeSettings
from rec_pipeline.config.project import Project
from rec_pipeline.serving.opening import champion_bundle, open_bundle
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger(__name__)


class Service(Protocol):
    """A loaded bundle that can answer requests."""

    artifact: Artifact
    search_recall: float


ServiceT = TypeVar("ServiceT", bound=Service)


class TaskServer(Protocol[ServiceT]):
    """The interface between the HTTP server and a task. Each task's module `routes` implements it."""

    def load(self, store: Store, bundle: Artifact, project: Project) -> ServiceT: ...

    def watched(self, store: Store, project: Project) -> object:
        """A value that triggers a reload when it changes, as a new champion does."""

    def add_routes(
        self, app: "FastAPI", reloader: "ModelReloader[ServiceT]", settings: ServeSettings
    ) -> None: ...


class ModelReloader(Generic[ServiceT]):
    """Loads a new service in the background and then swaps it in, so requests are never interrupted."""

    service: ServiceT

    def __init__(self, project: Project, server: TaskServer[ServiceT]) -> None:
        self.project, self.server, self._store = project, server, Store(project.store)
        self._task = task_of(champion_bundle(self._store).settings)
        self._loaded: object = None
        self.problem: str | None = None
        """Why the last reload failed, if it did. The previous model is still being served."""
        self.after_check: Callable[[], None] = lambda: None
        """Called after each look for a change, whatever came of it."""
        self.refresh()

    def refresh(self) -> None:
        bundle, server = champion_bundle(self._store), self.server
        state = (bundle.version, server.watched(self._store, self.project))
        if state != self._loaded:
            bundle = open_bundle(bundle.uri, self._task)
            self.service, self._loaded = server.load(self._store, bundle, self.project), state
            log.info("Serving the bundle %s.", bundle.version)

    @contextmanager
    def following(self) -> Iterator[None]:
        stop = Event()
        Thread(target=self._follow, args=[stop], name="reloader", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _follow(self, stop: Event) -> None:
        collected = self._loaded
        while not stop.wait(self.project.serve.poll_seconds):
            if collected is not self._loaded:  # The old model is in cycles, and its requests have ended.
                gc.collect()
                collected = self._loaded
            try:
                self.refresh()
                self.problem = None
            except Exception as error:  # On any error, the previous model goes on serving.
                if str(error) != self.problem:
                    log.warning("Still serving %s: %s", self.service.artifact.version, error)
                self.problem = str(error)
            self.after_check()
