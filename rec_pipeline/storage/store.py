"""The store: every artifact of a project, at `KIND/VERSION`."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python

from rec_pipeline.errors import PipelineError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import MANIFEST, Artifact, Manifest, Recipe
from rec_pipeline.storage.draft import Draft


class Store:
    def __init__(self, uri: str) -> None:
        self.uri = files.normalize(uri)
        self.published: list[Artifact] = []
        """What was made through this object, as opposed to reused."""

    def location(self, kind: str, version: str) -> str:
        return files.join(self.uri, kind, version)

    def find(self, kind: str, version: str) -> Artifact | None:
        return Artifact.find(self.location(kind, version))

    def open(self, kind: str, version: str) -> Artifact:
        return Artifact.open(self.location(kind, version))

    def all(self, kind: str) -> list[Artifact]:
        """The finished artifacts of a kind, oldest first."""
        found = (self.find(kind, version) for version in files.list_names(files.join(self.uri, kind)))
        return sorted(filter(None, found), key=lambda artifact: artifact.manifest.created)

    def produce(self, recipe: Recipe, make: Callable[[Draft], Mapping[str, Any]]) -> Artifact:
        """The recipe's artifact. If it does not exist, `make` writes its files and returns its facts."""
        if existing := self.find(recipe.kind, recipe.version):
            return existing
        uri, folder = self.location(recipe.kind, recipe.version), uuid.uuid4().hex[:8]
        draft = Draft(files.join(uri, folder))
        try:
            facts = to_jsonable_python(make(draft))
        except BaseException:
            with suppress(OSError, PipelineError):  # The first failure is the one to report.
                files.remove(draft.uri)
            raise
        manifest = Manifest(
            version=recipe.version,
            recipe=recipe,
            created=datetime.now(UTC),
            folder=folder,
            files=dict(sorted(draft.checksums.items())),
            facts=facts,
        )
        if files.create(files.join(uri, MANIFEST), manifest.model_dump_json(indent=1).encode()):
            self.published.append(Artifact(uri, manifest))
            return self.published[-1]
        files.remove(draft.uri)
        return Artifact.open(uri)

    def withdraw_published(self) -> None:
        """Removes what was made through this object, each manifest before its files."""
        while self.published:
            artifact = self.published.pop()
            files.remove(files.join(artifact.uri, MANIFEST))
            files.remove(artifact.uri)
