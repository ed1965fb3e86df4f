"""Memory and speed of training and evaluation on the synthetic logs of `dataset_scale.py`.

    python -m benchmarks.training_scale FOLDER [memory | bucket | large-table ...]

memory        a rank's peak with 5 and 50 million events over one vocabulary, and evaluation's peak
bucket        seconds per epoch from the Cloud Storage emulator and from a folder
large-table   a table that is larger than a rank's memory cap, refused on one rank and trained on two
"""

import argparse
import shutil
import statistics
import time
from pathlib import Path

from benchmarks.command import show
from benchmarks.synthetic_log import LAST_DAY, write_log
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.project import Project
from rec_pipeline.data.events import ingest
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from rec_pipeline.tasks.registry import open_pipeline
from tests.gcs import fake_gcs

SETTINGS = (
    "model.blocks=1",
    "split.max_validation_users=200",
    "split.max_test_users=10000",
    "compute.device=cpu",
)
TENTH = "data.lookback_days=5"
"""Leaves a tenth of the events, and the whole vocabulary."""


def trained(folder: Path, millions: int, *overrides: str) -> tuple[Project, Artifact, Artifact]:
    """The project, its dataset, and a checkpoint that is trained anew."""
    log, own_store = folder / f"log-{millions}m", folder / f"store-{millions}m"
    write_log(log, millions * 1_000_000, millions * 40_000, millions * 20_000)
    for kind in ("checkpoint", "item_embeddings", "evaluation", "work"):
        shutil.rmtree(own_store / kind, ignore_errors=True)
    project = load_project(overrides=[f"data.events={log}", f"store={own_store}", *SETTINGS, *overrides])
    store = Store(project.store)
    dataset = build_dataset(store, ingest(store, project.data), LAST_DAY, project.data, project.split)
    return project, dataset, train(open_pipeline(project, store), dataset)


def megabytes(artifact: Artifact) -> list[int]:
    return [round(peak / 1e6) for peak in artifact.facts["peak_memory_bytes"]]


def memory(folder: Path) -> None:
    """One whole epoch of the smaller dataset would be as many steps as both make here."""
    for overrides in ([TENTH], []):
        project, dataset, checkpoint = trained(
            folder, 50, "train.max_steps=1500", "train.batch_size=256", *overrides
        )
        sizes = {name: dataset.facts[name] for name in ("events", "item_rows")}
        show(step="training", **sizes, steps=checkpoint.facts["steps"], peak_mb=megabytes(checkpoint))
    store = Store(project.store)
    embeddings, start = embed_items(open_pipeline(project, store), checkpoint), time.perf_counter()
    evaluation = evaluate(open_pipeline(project, store), embeddings)
    sizes = {"users": evaluation.facts["users"], "items": embeddings.facts["items"]}
    show(
        step="evaluation", **sizes, seconds=round(time.perf_counter() - start), peak_mb=megabytes(evaluation)
    )


def bucket(folder: Path) -> None:
    """The rank has one thread, which leaves a core to the emulator. Runs alternate."""
    seconds: dict[str, list[float]] = {"folder": [], "bucket": []}
    with fake_gcs() as emulator:
        remote = f"store={emulator.new_bucket()}/store"
        for seed in range(2):
            for place, more in (("folder", []), ("bucket", [remote])):
                *_, checkpoint = trained(
                    folder, 5, "train.epochs=1", "compute.threads=1", f"train.seed={seed}", *more
                )
                seconds[place].append(checkpoint.facts["train"]["seconds_per_epoch"])
    share = statistics.mean(seconds["folder"]) / statistics.mean(seconds["bucket"])
    show(seconds_per_epoch=seconds, share_of_folder_speed=round(share, 3))


def large_table(folder: Path) -> None:
    cap = (
        "compute.sharding.memory_per_rank=3500MB",
        "compute.sharding.reserve=0.35",
        "compute.tables=sharded",
    )
    settings = (
        TENTH,
        *cap,
        "model.width=1024",
        "model.expansion=1",
        "train.max_steps=10",
        "train.batch_size=32",
    )
    try:
        trained(folder, 50, *settings, "compute.ranks=1")
    except InputError as error:
        show(ranks=1, refused=str(error))
    *_, checkpoint = trained(folder, 50, *settings, "compute.ranks=2")
    show(ranks=2, cap_mb=3500, plan=checkpoint.facts["plan"], peak_mb=megabytes(checkpoint))
    shutil.rmtree(checkpoint.uri)


if __name__ == "__main__":
    parts = {"memory": memory, "bucket": bucket, "large-table": large_table}
    parser = argparse.ArgumentParser(description="Measures training and evaluation on large synthetic logs.")
    parser.add_argument("folder", type=Path, help="needs 20 GB")
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.folder.absolute())
