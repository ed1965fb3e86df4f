"""Saving a run's state and its best weights, and resuming from the latest intact snapshot."""

import logging
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from lightning_fabric import Fabric
from torch import Tensor

from rec_pipeline.storage import files
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.snapshot import DamagedSnapshotError, ShardedSnapshot, damage
from rec_pipeline.tables.base import Pieces, Tables
from rec_pipeline.training.history import History
from rec_pipeline.training.ranks import gather
from rec_pipeline.training.snapshots import tensors
from rec_pipeline.training.snapshots.store import SnapshotStore, contents
from rec_pipeline.training.snapshots.weights import complete_dense, write_weights
from rec_pipeline.training.strategies.base import Strategy

log = logging.getLogger(__name__)

_HISTORY = "history.json"


class Checkpointer:
    """All ranks call each method together. Files are written to `scratch` and sent on in the background.

    The best weights also stay in `scratch`, so that finishing depends on nothing that another run of
    the same version could remove.
    """

    def __init__(
        self, fabric: Fabric, strategy: Strategy, tables: Tables, snapshots: SnapshotStore, scratch: Path
    ) -> None:
        self._fabric, self._strategy, self._tables, self._snapshots = fabric, strategy, tables, snapshots
        self._scratch = scratch
        self._attempt = fabric.broadcast(os.urandom(4).hex())
        self._best_folder = scratch / "best"
        self._best: str | None = None

    def save(self, history: History) -> None:
        folder = self._scratch / f"step-{history.step:09d}-{self._attempt}"
        tensors.save(self._strategy.state() | self._table_state(), folder)
        if self._fabric.is_global_zero:
            (folder / _HISTORY).write_text(history.model_dump_json())
        self._snapshots.send(folder, needs=self._best)

    def keep_best(self, step: int, dense: Mapping[str, Tensor]) -> None:
        self._best = f"best-{step:09d}-{self._attempt}"
        shutil.rmtree(self._best_folder, ignore_errors=True)
        self._best_folder.mkdir()
        trained = {name: values for name, values in dense.items() if name not in self._strategy.frozen}
        write_weights(self._best_folder, trained, self._tables, self._fabric.global_rank)
        self._snapshots.send(shutil.copytree(self._best_folder, self._scratch / self._best))

    def flush(self) -> None:
        """Returns once every rank's saves are in the store."""
        self._snapshots.wait()
        self._fabric.barrier()

    def publish_best(self, draft: Draft) -> None:
        if frozen := self._strategy.frozen:
            complete_dense(self._best_folder, self._strategy.weights(), frozen)
        for name, path in contents(self._best_folder).items():
            draft.add(name, path)

    def resume(self) -> History | None:
        """Loads the latest snapshot that is complete and undamaged, if there is one."""
        for name in self._fabric.broadcast(self._snapshots.names("step")):
            parts, problem = self._inspect(name)
            problems = [found for found in gather(problem) if found]
            if problems:
                log.warning("%s, so the snapshot %s is passed over.", problems[0], name)
            if all(gather(bool(parts))) and not problems:
                return self._load(*parts)
        return None

    def _inspect(self, name: str) -> tuple[list[ShardedSnapshot], str | None]:
        """The snapshot and its best weights, if complete, and any damage in this rank's share of them."""
        try:
            if not (snapshot := self._snapshots.find(name)):
                return [], None
            parts = [snapshot]
            if snapshot.needs:
                if not (best := self._snapshots.find(snapshot.needs)):
                    return [], f"{files.join(self._snapshots.uri, snapshot.needs)} is incomplete"
                parts.append(best)
        except DamagedSnapshotError as error:
            return [], str(error)
        found = (damage(one.file(file), one.files[file]) for one in parts for file in self._share(one))
        return parts, next(filter(None, found), None)

    def _load(self, snapshot: ShardedSnapshot, best: ShardedSnapshot | None = None) -> History:
        history = History.model_validate_json(files.read_bytes(snapshot.file(_HISTORY)))
        dense = self._strategy.state()
        tensors.load(dense | self._table_state(), snapshot.uri)
        self._strategy.restore(dense, history.step)
        if best:
            self._best = snapshot.needs
            for name in self._share(best):
                (self._best_folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self._best_folder / name).write_bytes(files.read_bytes(best.file(name)))
        return history

    def _share(self, snapshot: ShardedSnapshot) -> list[str]:
        return list(snapshot.files)[self._fabric.global_rank :: self._fabric.world_size]

    def _table_state(self) -> dict[str, Pieces]:
        kinds = {"weights": self._tables.weights(), "squares": self._tables.optimizer_state()}
        return {f"{kind}/tables.{name}": held[name] for kind, held in kinds.items() for name in held}
