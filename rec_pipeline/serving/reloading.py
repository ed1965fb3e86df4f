"""Keeping a service on the store's champion."""

import logging
from collections.abc import Iterator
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
    """A bundle that is ready to answer."""

    artifact: Artifact
    search_recall: float


ServiceT = TypeVar("ServiceT", bound=Service)


class TaskServer(Protocol[ServiceT]):
    """What the HTTP server asks of a task. Each task's module `routes` implements this."""

    def load(self, store: Store, bundle: Artifact, project: Project) -> ServiceT: ...

    def watched(self, store: Store, project: Project) -> object:
        """Whatever, besides a new champion, calls for a new service when it changes."""

    def add_routes(
        self, app: "FastAPI", reloader: "ModelReloader[ServiceT]", settings: ServeSettings
    ) -> None: ...


class ModelReloader(Generic[ServiceT]):
    """A new service is made beside the old one and then takes its place, so no request finds neither."""

    service: ServiceT

    def __init__(self, project: Project, server: TaskServer[ServiceT]) -> None:
        self.project, self.server, self._store = project, server, Store(project.store)
        self._task = task_of(champion_bundle(self._store).settings)
        self._loaded: object = None
        self.problem: str | None = None
        """Why the latest look failed. What was loaded before is still being served."""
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
        while not stop.wait(self.project.serve.poll_seconds):
            try:
                self.refresh()
                self.problem = None
            except Exception as error:  # Whatever it is, the model that works goes on serving.
                if str(error) != self.problem:
                    log.warning("Still serving %s: %s", self.service.artifact.version, error)
                self.problem = str(error)
