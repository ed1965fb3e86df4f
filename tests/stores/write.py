"""Writes the stores of the present format: `python -m tests.stores.write`. Never rewrite a released one.

The logs are synthetic. They and the stores lie in the emulator meanwhile, so that nothing names a folder.
"""

import os
import re
import runpy
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from rec_pipeline.data.synthetic_shop import write_shop
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT
from tests import records
from tests.command import BIN, command, sets, wait_for
from tests.gcs import fake_gcs
from tests.lab import TINY
from tests.nights import BLENDED, DATES, NIGHTLY, REJECTED

EXAMPLE = Path(__file__).parents[2] / "examples" / "shop"
SHORT_LISTS = "recommend.k=3"
REJECTED_DAY = DATES[1] + timedelta(days=3)
"""The retriever's third night, which gives the second's champion fresh lists."""
UNFINISHED = ("train.warm.epochs=40", "train.epochs=40", "train.keep_checkpoints=1")
"""Its fourth night, which is stopped."""
RECORD_DAYS = ("2024-01-25", "2024-01-30")
RANKER = (
    *records.SHARED,
    *records.RANKER,
    "gate.tolerance=1",
    "gate.min_users=20",
    "split.max_test_users=400",
)
GRAPH = (*records.SHARED, *records.GRAPH, "gate.tolerance=1", "train.epochs=12", SHORT_LISTS)
MODELS = (
    *("train.precision=fp32", "compute.device=cpu", "compute.threads=1", "tracking.loggers=[]"),
    *(
        "train.batch_size=64",
        "train.optimizer.rate=0.01",
        "models.ranker.train.epochs=2",
        "gate.min_users=20",
    ),
    *("models.graph.model.width=8", "models.retriever.model.width=16", "models.ranker.model.width=8"),
    *("models.ranker.model.tower=[16]", f"models.retriever.{SHORT_LISTS}"),
)
EXCLUDED, BLOCKED = "shopper-0007", "sku-0001"


def copy_folder(source, target):
    for file in files.list_files(str(source)):
        files.create(str(target) + file.uri.removeprefix(str(source)), files.read_bytes(file.uri))


def lively_shop(folder):
    return write_shop(folder, users=300, items=60, lively=True)


def write_retriever(bucket, store):
    events, items = lively_shop(bucket)
    options = ["--events", events, "--items", items, "--store", store]
    options += sets(*TINY, *NIGHTLY, *BLENDED, SHORT_LISTS)
    for day in DATES[:2]:
        command("run", "--as-of", day, *options, timeout=900)
    command("run", "--as-of", REJECTED_DAY, *options, *sets(*REJECTED), timeout=900)
    arguments = [BIN / "rec-pipeline", "run", "--as-of", str(DATES[2]), *options, *sets(*UNFINISHED)]
    with subprocess.Popen(arguments) as run:
        wait_for(lambda: files.list_files(f"{store}/work/checkpoint/*/step-*/rank-0.json"), 900)
        run.terminate()


def write_records(bucket, store, rows, settings):
    files.create(log := f"{bucket}/log.csv", rows.to_csv(index=False).encode())
    for day in RECORD_DAYS:
        command("run", "--as-of", day, "--events", log, "--store", store, *sets(*settings), timeout=900)


def write_models_data(folder):
    runpy.run_path(str(EXAMPLE / "write_data.py"))["write_data"](folder, users=300, items=60)
    (folder / "excluded.txt").write_text(f"{EXCLUDED}\n")
    (folder / "blocked.txt").write_text(f"{BLOCKED}\n")


def models_options(data, store):
    places = (
        *(f"data.events={data}/events", f"data.exclude_users={data}/excluded.txt"),
        f"models.retriever.data.items={data}/items.csv",
        f"models.retriever.recommend.block_items={data}/blocked.txt",
        f"models.ranker.data.events={data}/impressions.parquet",
    )
    return ["-c", EXAMPLE / "pipeline.yaml", "--store", store, *sets(*MODELS, *places)]


def write_models(bucket, store):
    with tempfile.TemporaryDirectory() as folder:
        write_models_data(Path(folder))
        copy_folder(folder, f"{bucket}/data")
    command("run", *models_options(f"{bucket}/data", store), timeout=900)


def strip_folders(home):
    """From the stopped run's traceback."""
    for path in home.glob("history/runs/*.db"):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            for number, event in database.execute("SELECT id, event FROM event_logs").fetchall():
                stripped = re.sub(r'(File \\")/[^"]*/', r"\1", event)
                database.execute("UPDATE event_logs SET event = ? WHERE id = ?", (stripped, number))
            database.execute("VACUUM")


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format-{FORMAT}")
    target.mkdir()
    writers = {
        "retriever": write_retriever,
        "ranker": lambda *places: write_records(*places, records.impressions(3000), RANKER),
        "graph": lambda *places: write_records(*places, records.edges(), GRAPH),
        "models": write_models,
    }
    with fake_gcs() as emulator, tempfile.TemporaryDirectory() as homes:
        for name, write in writers.items():
            os.environ["DAGSTER_HOME"] = f"{homes}/{name}"
            write(bucket := emulator.new_bucket(), f"{bucket}/store")
            copy_folder(f"{bucket}/store", target / name)
        strip_folders(shutil.copytree(f"{homes}/retriever", target / "dagster-home"))
