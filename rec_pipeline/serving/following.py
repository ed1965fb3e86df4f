"""Keeping a `Service` on the store's champion."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from rec_pipeline.config.project import Project
from rec_pipeline.errors import InputError
from rec_pipeline.serving.rules import Rules, rule_files
from rec_pipeline.serving.service import Service
from rec_pipeline.storage import files
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import published
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)


class Follower:
    """A new service is made beside the old one and then takes its place, so no request finds neither."""

    service: Service

    def __init__(self, project: Project) -> None:
        self._project, self._store = project, Store(project.store)
        self._loaded: object = None
        self.problem: str | None = None
        """Why the latest look failed. What was loaded before is still being served."""
        self.refresh()

    def refresh(self) -> None:
        if not (champion := current_champion(self._store)):
            raise InputError(
                f"The store {self._store.uri} has no promoted model yet. `rec-pipeline run` makes one."
            )
        project = self._project
        rules = [files.list_files(uri) for uri in rule_files(project)] or published(self._store).get("rules")
        state = (champion.bundle, rules)
        if state != self._loaded:
            bundle = self._store.open("bundle", champion.bundle)
            dataset = self._store.open("dataset", bundle.manifest.recipe.inputs["dataset"])
            self.service, self._loaded = (
                Service(bundle, dataset, Rules.in_force(self._store, project), project.serve),
                state,
            )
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
        while not stop.wait(self._project.serve.poll_seconds):
            try:
                self.refresh()
                self.problem = None
            except Exception as error:  # Whatever it is, the model that works goes on serving.
                if str(error) != self.problem:
                    log.warning("Still serving %s: %s", self.service.artifact.version, error)
                self.problem = str(error)
