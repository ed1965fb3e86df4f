import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from rec_pipeline.data.synthetic_shop import write_shop
from tests import readme
from tests.command import command_json, invoke, sets

SMALL = (
    *("model.width=32", "model.blocks=1", "model.length=16", "train.epochs=8", "train.batch_size=64"),
    *("compute.device=cpu", "compute.ranks=2", "compute.tables=sharded"),
    *("split.validation_days=21", "split.test_days=7"),
)
QUIET_BROWSER = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *(
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ),
]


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
    """The README's `init` and `run` on a small shop, with two ranks and sharded tables."""
    folder = tmp_path_factory.mktemp("project")
    events, items = write_shop(str(folder), users=800, items=120, lively=True)
    places = {"gs://logs/events": events, "gs://logs/items.csv": items, "gs://models/shop": "store"}
    invoke(*readme.arguments("init", places), *sets(*SMALL), cwd=folder)
    return FinishedRun(folder, events, items, command_json(*readme.arguments("run"), cwd=folder))


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(90_000)
        yield page
        browser.close()
