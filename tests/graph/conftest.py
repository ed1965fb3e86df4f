from dataclasses import dataclass
from pathlib import Path

import pytest

from rec_pipeline.data.synthetic_shop import write_shop
from tests.command import command, command_json, sets

SMALL = (
    *("model.width=32", "model.blocks=1", "model.length=16", "train.epochs=8", "train.batch_size=64"),
    *("compute.device=cpu", "compute.ranks=2", "compute.tables=sharded"),
)


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    events: str
    items: str
    result: dict
    settings: tuple = SMALL

    @property
    def store(self):
        return self.folder / "store"


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """`init` and `run` on a small shop, with two ranks and sharded tables."""
    folder = tmp_path_factory.mktemp("project")
    events, items = write_shop(str(folder), users=800, items=150)
    command("init", "--events", events, "--items", items, *sets(*SMALL), cwd=folder)
    return FinishedRun(folder, events, items, command_json("run", cwd=folder))
