"""The folder in the store where unfinished training keeps its parcels.

`step-N-ATTEMPT` is all that is needed to go on after N steps, and `best-N-ATTEMPT` the weights that had
validated best by then. Every start is an attempt of its own, so two runs never write to one parcel.
"""

import re
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from shutil import rmtree

from rec_pipeline.storage import files
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.snapshot import DamagedSnapshotError, RankManifest, ShardedSnapshot

_NAME = re.compile(r"(step|best)-(\d+)-\w+")
_MOST_WAITING = 4
"""Training waits when so many parcels are still on their way, which bounds the space that they take."""


class SnapshotStore:
    def __init__(self, uri: str, rank: int, ranks: int, keep: int) -> None:
        self.uri = uri
        self._rank, self._ranks, self._keep = rank, ranks, keep
        self._sender = ThreadPoolExecutor(1, "snapshots")
        self._waiting: deque[Future[None]] = deque()

    def names(self, kind: str) -> list[str]:
        """Latest step first. File times play no part."""
        found = [
            name for name in files.list_names(self.uri) if _NAME.fullmatch(name) and name.startswith(kind)
        ]
        return sorted(found, key=step_of, reverse=True)

    def find(self, name: str) -> ShardedSnapshot | None:
        return ShardedSnapshot.find(files.join(self.uri, name))

    def send(self, folder: Path, needs: str | None = None) -> None:
        """Moves this rank's files into the parcel of the folder's name, in the background."""
        self.wait(_MOST_WAITING - 1)
        self._waiting.append(self._sender.submit(self._send, folder, needs))

    def wait(self, leave: int = 0) -> None:
        """Until at most `leave` parcels are on their way. Raises the failure of any that has ended."""
        while self._waiting and (len(self._waiting) > leave or self._waiting[0].done()):
            self._waiting.popleft().result()

    def close(self) -> None:
        self._sender.shutdown()

    def _send(self, folder: Path, needs: str | None) -> None:
        draft = Draft(files.join(self.uri, folder.name))
        for name, path in contents(folder).items():
            draft.add(name, path)
        ShardedSnapshot.sign(
            draft.uri, self._rank, RankManifest(ranks=self._ranks, files=draft.checksums, needs=needs)
        )
        rmtree(folder)
        if self._rank == 0 and folder.name.startswith("step"):
            self._prune(step_of(folder.name))

    def _prune(self, now: int) -> None:
        """Keeps the latest complete snapshots up to step `now`, the best weights of each, and all later."""
        kept: dict[int, ShardedSnapshot] = {}
        for name in self.names("step"):
            if len(kept) == self._keep and step_of(name) < min(kept):
                files.remove(files.join(self.uri, name))
            elif step_of(name) <= now:
                with suppress(DamagedSnapshotError):
                    parcel = self.find(name)
                    if parcel and (not parcel.needs or self.find(parcel.needs)):
                        kept[step_of(name)] = parcel
        if len(kept) == self._keep:
            oldest_needed = min(step_of(parcel.needs) if parcel.needs else 0 for parcel in kept.values())
            for name in self.names("best"):
                if step_of(name) < oldest_needed:
                    files.remove(files.join(self.uri, name))


def step_of(name: str) -> int:
    return int(name.split("-")[1])


def contents(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
