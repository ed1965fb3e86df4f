"""The store: every artifact of a project, at `KIND/VERSION`."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from rec_pipeline.config.named import MODELS
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import disk, files
from rec_pipeline.storage.artifact import MANIFEST, Artifact, Manifest, Recipe, Record, parse_stored
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts


class Store:
    def __init__(self, uri: str) -> None:
        self.uri = files.normalize(uri)
        self.published: list[Artifact] = []
        """The artifacts that this object has made, as opposed to reused."""
        self._found_folder = disk.nearest_existing(Path(self.uri)) if files.is_local(self.uri) else None
        """On a disk, the store's folder or its nearest ancestor that existed. Pruning stops there."""

    def location(self, kind: str, version: str) -> str:
        return files.join(self.uri, kind, version)

    def find(self, kind: str, version: str) -> Artifact | None:
        return Artifact.find(self.location(kind, version))

    def open(self, kind: str, version: str) -> Artifact:
        return Artifact.open(self.location(kind, version))

    def all(self, kind: str) -> list[Artifact]:
        """The finished artifacts of a kind, oldest first."""
        with ThreadPoolExecutor(16) as pool:
            found = pool.map(partial(self.find, kind), files.list_names(files.join(self.uri, kind)))
        return sorted(filter(None, found), key=lambda artifact: artifact.manifest.created)

    def log_entry(self, log: str, number: int) -> str:
        """A log is a folder of numbered records that is only ever added to."""
        return files.join(self.uri, log, f"{number:08d}.json")

    def log_numbers(self, log: str) -> list[int]:
        stems = (name.removesuffix(".json") for name in files.list_names(files.join(self.uri, log)))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def read_log(self, log: str, record: type[Record], numbers: Sequence[int]) -> list[Record]:
        uris = [self.log_entry(log, number) for number in numbers]
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(lambda uri: parse_stored(record, files.read_bytes(uri), uri), uris))

    def produce(self, recipe: Recipe, make: Callable[[Draft], Facts]) -> Artifact:
        """The recipe's artifact. If it does not exist, `make` writes its files and returns its facts."""
        if existing := self.find(recipe.kind, recipe.version):
            return existing
        uri, folder = self.location(recipe.kind, recipe.version), uuid.uuid4().hex[:8]
        draft = Draft(files.join(uri, folder))
        try:
            if self._found_folder:
                disk.make_folder(Path(draft.uri))  # A store that cannot be written fails before the work.
            facts = to_jsonable_python(make(draft))
        except BaseException as error:
            self.discard(draft.uri)
            if isinstance(error, OSError) and error.errno in disk.FULL:
                raise disk.explain(error, "write", error.filename or uri) from None
            raise
        manifest = Manifest(
            version=recipe.version,
            recipe=recipe,
            created=datetime.now(UTC),
            folder=folder,
            files=dict(sorted(draft.checksums.items())),
            facts=facts,
        )
        return self._publish(Artifact(uri, manifest))

    def _publish(self, artifact: Artifact) -> Artifact:
        """Writes the manifest. If another writer was first, theirs is the artifact."""
        location = files.join(artifact.uri, MANIFEST)
        try:
            first = files.create(location, artifact.manifest.model_dump_json(indent=1).encode())
        except PipelineError:
            # In a bucket the manifest may have arrived unanswered, or still arrive, so its files stay.
            if files.is_local(location) and not files.exists(location):
                self.discard(artifact.folder)
            raise
        if not first:
            self.discard(artifact.folder)
            return Artifact.open(artifact.uri)
        self.published.append(artifact)
        return artifact

    def rewrite(self, artifact: Artifact, make: Callable[[Draft], Mapping[str, Any]]) -> None:
        """Gives an artifact other files and facts under the same version. Only erasure does this.

        The manifest is replaced in one step. The old files stay, unlisted, for the caller to remove.
        """
        folder = uuid.uuid4().hex[:8]
        facts = to_jsonable_python(make(draft := Draft(files.join(artifact.uri, folder))))
        changes = {"folder": folder, "files": dict(sorted(draft.checksums.items())), "facts": facts}
        manifest = artifact.manifest.model_copy(update=changes)
        files.write(files.join(artifact.uri, MANIFEST), manifest.model_dump_json(indent=1).encode())

    @contextmanager
    def undoing_on_bad_input(self) -> Iterator[None]:
        """Withdraws what the block published, if it ends in an `InputError`."""
        before = len(self.published)
        try:
            yield
        except InputError:
            self.withdraw_published(keep=before)
            raise

    def withdraw_published(self, keep: int = 0) -> None:
        """Removes the artifacts in `published` after the first `keep`, each manifest before its files."""
        while len(self.published) > keep:
            artifact = self.published.pop()
            files.remove(files.join(artifact.uri, MANIFEST))
            self.discard(artifact.folder)

    def discard(self, attempt: str) -> None:
        """Removes files that no manifest lists, and the folders that were made for them alone."""
        with suppress(PipelineError):  # Nothing reads them, and the caller may have a failure of its own.
            files.remove(attempt)
        if self._found_folder:
            disk.prune(Path(attempt), keep=self._found_folder)


def model_stores(uri: str) -> dict[str, str]:
    """The URIs of the named models' stores below the store at `uri`, by name."""
    folder = files.join(uri, MODELS)
    return {name: files.join(folder, name) for name in sorted(files.list_names(folder))}
