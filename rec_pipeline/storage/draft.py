"""An artifact that is being written."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Checksum


class Draft:
    """Collects files, with their checksums, in the folder of one attempt.

    Several processes can write to one folder, each through a `Draft` of its own; whoever publishes
    the artifact first merges their `checksums` into its own.
    """

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.checksums: dict[str, Checksum] = {}

    def add(self, name: str, source: Path) -> None:
        """Moves a finished file from this machine into the draft."""
        with source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        checksum = Checksum(size=source.stat().st_size, sha256=digest)
        files.move_in(source, files.join(self.uri, name))
        self.checksums[name] = checksum

    def add_all(self, folder: Path) -> None:
        for path in sorted(folder.iterdir()):
            self.add(path.name, path)

    def copy(self, artifact: Artifact, prefixes: tuple[str, ...]) -> None:
        """Copies the artifact's files whose names start with one of the `prefixes`."""
        for name in artifact.names():
            if name.startswith(prefixes):
                self.write(name, artifact.read(name))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a local path to write to. The file is added to the draft unless the block raises."""
        with files.scratch_folder(near=self.uri) as folder:
            path = folder / Path(name).name
            yield path
            self.add(name, path)

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as path:
            path.write_bytes(content)
