"""An artifact: immutable files, and the manifest whose presence says that they are whole."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import files

FORMAT = 2
"""The version of the manifest and of the files that it lists."""

MANIFEST = "manifest.json"

Record = TypeVar("Record", bound=BaseModel)


def fingerprint(*parts: object) -> str:
    """A short, stable hash of JSON values, dates and settings."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Recipe(_Record):
    """All that decides an artifact's content, and so its version."""

    kind: str
    code_version: int
    """Incremented when a step's code changes its result for the same inputs and settings."""
    inputs: dict[str, str] = {}
    """The lineage: versions of other artifacts, or digests of outside data."""
    settings: dict[str, Any] = {}
    """JSON values."""

    @property
    def version(self) -> str:
        return fingerprint(self.kind, self.code_version, self.inputs, self.settings)

    def with_more(self, inputs: dict[str, str], settings: dict[str, Any]) -> "Recipe":
        return self.model_copy(update={"inputs": self.inputs | inputs, "settings": self.settings | settings})


class Checksum(_Record):
    size: int
    sha256: str


class Manifest(_Record):
    format: int = FORMAT
    version: str
    recipe: Recipe
    created: datetime
    folder: str
    """The subfolder with the files. Each attempt writes its own, so two writers never mix."""
    files: dict[str, Checksum]
    facts: dict[str, Any]
    """What the step found, as JSON values: counts, metrics, timings."""


@dataclass(frozen=True)
class Artifact:
    uri: str
    manifest: Manifest

    @classmethod
    def find(cls, uri: str) -> "Artifact | None":
        """The artifact at `uri`, or `None` if no manifest has been written there."""
        location = files.join(uri, MANIFEST)
        try:
            content = files.read_bytes(location)
        except FileNotFoundError:
            return None
        return cls(files.normalize(uri), parse_stored(Manifest, content, location))

    @classmethod
    def open(cls, uri: str) -> "Artifact":
        if artifact := cls.find(uri):
            return artifact
        raise InputError(f"There is no finished artifact at {uri}: it has no {MANIFEST}.")

    @property
    def kind(self) -> str:
        return self.manifest.recipe.kind

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def inputs(self) -> dict[str, str]:
        return self.manifest.recipe.inputs

    @property
    def facts(self) -> dict[str, Any]:
        """As JSON, for showing whole. Code reads them through the kind's subclass of `Facts`."""
        return self.manifest.facts

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest.recipe.settings

    @property
    def folder(self) -> str:
        """The URI of the folder with the files."""
        return files.join(self.uri, self.manifest.folder)

    def names(self, prefix: str = "") -> list[str]:
        return sorted(name for name in self.manifest.files if name.startswith(prefix))

    def file(self, name: str) -> str:
        """The URI of one of the files."""
        return files.join(self.folder, name)

    def read(self, name: str) -> bytes:
        """A whole file, checked against its checksum."""
        try:
            content = files.read_bytes(self.file(name))
        except FileNotFoundError:
            raise self._damaged(name, "is missing") from None
        if hashlib.sha256(content).hexdigest() != self.manifest.files[name].sha256:
            raise self._damaged(name, "does not match its checksum")
        return content

    def _damaged(self, name: str, problem: str) -> PipelineError:
        return PipelineError(f"{self.file(name)} {problem}. Remove {self.uri} and run again to rebuild it.")


def parse_stored(record: type[Record], content: bytes, uri: str) -> Record:
    """Reads a JSON record of the store, unless a later release wrote it."""
    try:
        fields = json.loads(content)
        if fields["format"] > FORMAT:
            raise InputError(
                f"{uri} has format {fields['format']}, and this release reads up to format {FORMAT}. "
                "Upgrade rec-pipeline."
            )
        return record.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise PipelineError(f"{uri} is damaged: {error}") from None
