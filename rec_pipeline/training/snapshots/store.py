"""The folder in the store where unfinished training keeps its snapshots.

`step-N-ATTEMPT` is all that is needed to go on after N steps, and `best-N-ATTEMPT` the weights that had
validated best by then. Each start has its own ATTEMPT id, so two runs never write to the same snapshot.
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
"""Training waits when this many uploads are pending, which bounds the disk space that they take."""


class SnapshotStore:
    def __init__(self, uri: str, rank: int, ranks: int, keep: int) -> None:
        self.uri = uri
        self._rank, self._ranks, self._keep = rank, ranks, keep
        self._sender = ThreadPoolExecutor(1, "snapshots")
        self._waiting: deque[Future[None]] = deque()

    def names(self, kind: str) -> list[str]:
        """The names of the `step` or `best` snapshots, highest step first."""
        found = [
            name for name in files.list_names(self.uri) if _NAME.fullmatch(name) and name.startswith(kind)
        ]
        return sorted(found, key=step_of, reverse=True)

    def find(self, name: str) -> ShardedSnapshot | None:
        return ShardedSnapshot.find(files.join(self.uri, name))

    def send(self, folder: Path, needs: str | None = None) -> None:
        """Uploads this rank's files to the snapshot that is named like the folder, in the background."""
        self.wait(_MOST_WAITING - 1)
        self._waiting.append(self._sender.submit(self._send, folder, needs))

    def wait(self, leave: int = 0) -> None:
        """Waits until at most `leave` uploads are pending. Raises the error of any that has failed."""
        while self._waiting and (len(self._waiting) > leave or self._waiting[0].done()):
            self._waiting.popleft().result()

    def close(self) -> None:
        self._sender.shutdown()

    def _send(self, folder: Path, needs: str | None) -> None:
        draft = Draft(files.join(self.uri, folder.name))
        for name, path in contents(folder).items():
            draft.add(name, path)
        ShardedSnapshot.commit(
            draft.uri, self._rank, RankManifest(ranks=self._ranks, files=draft.checksums, needs=needs)
        )
        rmtree(folder)
        if self._rank == 0 and folder.name.startswith("step"):
            self._prune(step_of(folder.name))

    def _prune(self, now: int) -> None:
        """Removes old snapshots, keeping the last `keep` complete ones up to `now` and their best weights."""
        kept: dict[int, ShardedSnapshot] = {}
        for name in self.names("step"):
            if len(kept) == self._keep and step_of(name) < min(kept):
                files.remove(files.join(self.uri, name))
            elif step_of(name) <= now:
                with suppress(DamagedSnapshotError):
                    snapshot = self.find(name)
                    if snapshot and (not snapshot.needs or self.find(snapshot.needs)):
                        kept[step_of(name)] = snapshot
        if len(kept) == self._keep:
            oldest_needed = min(
                step_of(snapshot.needs) if snapshot.needs else 0 for snapshot in kept.values()
            )
            for name in self.names("best"):
                if step_of(name) < oldest_needed:
                    files.remove(files.join(self.uri, name))


def step_of(name: str) -> int:
    return int(name.split("-")[1])


def contents(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
