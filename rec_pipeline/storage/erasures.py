"""The erasure log, `erasures/`, which records the users erased from a store as hashes of their ids."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from pydantic import BaseModel

from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, fingerprint
from rec_pipeline.storage.store import Store

_LOG = "erasures"

Action = Literal["forget", "exclude", "readmit", "finish"]


class Erasure(BaseModel):
    format: int = FORMAT
    action: Action
    """`forget` erases users for good, and `exclude` until they are readmitted. `finish` follows either."""
    users: list[str] = []
    """Hashes of their ids."""


@dataclass(frozen=True)
class ErasureLog:
    entries: list[Erasure]

    @classmethod
    def read(cls, store: Store) -> Self:
        return cls(store.read_log(_LOG, Erasure, store.log_numbers(_LOG)))

    @classmethod
    def append(cls, store: Store, action: Action, users: frozenset[str] = frozenset()) -> Self:
        content = Erasure(action=action, users=sorted(users)).model_dump_json(indent=1).encode()
        while not files.create(store.log_entry(_LOG, erasure_count(store) + 1), content):
            pass
        return cls.read(store)

    @cached_property
    def forgotten(self) -> frozenset[str]:
        return frozenset(user for entry in self.entries if entry.action == "forget" for user in entry.users)

    @cached_property
    def erased(self) -> frozenset[str]:
        """The hashes of all users whose rows the store must not hold."""
        excluded: set[str] = set()
        for entry in self.entries:
            (excluded.update if entry.action == "exclude" else excluded.difference_update)(entry.users)
        return self.forgotten | excluded

    @property
    def unfinished(self) -> bool:
        return bool(self.entries) and self.entries[-1].action in ("forget", "exclude")

    @property
    def readmissions(self) -> int:
        return sum(entry.action == "readmit" for entry in self.entries)

    def exclusion_digest(self, excluded: list[str]) -> str:
        """A hash of the users kept out of a dataset. A warm start needs a parent with the same hash.

        Readmissions change it too, because earlier datasets have lost those users' rows.
        """
        erasures = [sorted(self.forgotten), self.readmissions]
        return fingerprint(excluded, erasures) if any(erasures) else fingerprint(excluded)


def erasure_count(store: Store) -> int:
    """The length of the log. When it changes, anything read from the store earlier is out of date."""
    return max(store.log_numbers(_LOG), default=0)
