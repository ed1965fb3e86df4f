"""A snapshot of unfinished training: a folder that all ranks write to without waiting for each other.

Each rank writes its manifest after its files. The snapshot is complete once all ranks' manifests exist.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, Checksum, parse_stored


class RankManifest(BaseModel):
    format: int = FORMAT
    ranks: int
    files: dict[str, Checksum]
    needs: str | None = None
    """The name of the `best` snapshot, in the same folder, that is needed to resume from this one."""


class DamagedSnapshotError(PipelineError):
    pass


@dataclass(frozen=True)
class ShardedSnapshot:
    uri: str
    files: Mapping[str, Checksum]
    needs: str | None

    @staticmethod
    def commit(uri: str, rank: int, manifest: RankManifest) -> None:
        files.create(_manifest_uri(uri, rank), manifest.model_dump_json().encode())

    @classmethod
    def find(cls, uri: str) -> "ShardedSnapshot | None":
        """`None` unless the snapshot is complete."""
        try:
            first = _read_manifest(uri, 0)
            manifests = [first, *(_read_manifest(uri, rank) for rank in range(1, first.ranks))]
        except (FileNotFoundError, NotADirectoryError):
            return None
        listed = {name: checksum for manifest in manifests for name, checksum in manifest.files.items()}
        return cls(uri, dict(sorted(listed.items())), first.needs)

    def file(self, name: str) -> str:
        return files.join(self.uri, name)


def damage(uri: str, checksum: Checksum) -> str | None:
    """What is wrong with a file, if anything."""
    digest = hashlib.sha256()
    try:
        with files.open_read(uri) as file:
            while block := file.read(2**23):
                digest.update(block)
    except FileNotFoundError:
        return f"{uri} is missing"
    return None if digest.hexdigest() == checksum.sha256 else f"{uri} does not match its checksum"


def _manifest_uri(uri: str, rank: int) -> str:
    return files.join(uri, f"rank-{rank}.json")


def _read_manifest(uri: str, rank: int) -> RankManifest:
    location = _manifest_uri(uri, rank)
    content = files.read_bytes(location)
    try:
        return parse_stored(RankManifest, content, location)
    except InputError:
        raise
    except PipelineError:
        raise DamagedSnapshotError(f"{location} cannot be read") from None
