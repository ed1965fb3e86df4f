"""A folder of unfinished work that several ranks fill, none waiting for another.

Each rank writes a receipt after its files. The parcel is complete once every rank's receipt is there.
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
    """The name of another parcel beside this one, without which this one is of no use."""


class DamagedSnapshotError(PipelineError):
    pass


@dataclass(frozen=True)
class ShardedSnapshot:
    uri: str
    files: Mapping[str, Checksum]
    needs: str | None

    @staticmethod
    def sign(uri: str, rank: int, receipt: RankManifest) -> None:
        files.create(_receipt_uri(uri, rank), receipt.model_dump_json().encode())

    @classmethod
    def find(cls, uri: str) -> "ShardedSnapshot | None":
        """`None` unless the parcel is complete."""
        try:
            first = _read_receipt(uri, 0)
            receipts = [first, *(_read_receipt(uri, rank) for rank in range(1, first.ranks))]
        except (FileNotFoundError, NotADirectoryError):
            return None
        listed = {name: checksum for receipt in receipts for name, checksum in receipt.files.items()}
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


def _receipt_uri(uri: str, rank: int) -> str:
    return files.join(uri, f"rank-{rank}.json")


def _read_receipt(uri: str, rank: int) -> RankManifest:
    location = _receipt_uri(uri, rank)
    content = files.read_bytes(location)
    try:
        return parse_stored(RankManifest, content, location)
    except InputError:
        raise
    except PipelineError:
        raise DamagedSnapshotError(f"{location} cannot be read") from None
