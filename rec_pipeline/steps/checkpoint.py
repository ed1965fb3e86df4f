"""The `checkpoint` step: the weights that validated best, with the ids of their rows."""

from importlib.util import find_spec
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.placement import place, resolve_precision
from rec_pipeline.config.project import Project
from rec_pipeline.config.train import SAVING_ONLY
from rec_pipeline.errors import InputError
from rec_pipeline.steps.distributed import produce_on_ranks
from rec_pipeline.steps.job import Answer, Launch
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import ITEM_TABLE, ids_name, weights_sha256

_CODE_VERSION = 1


def check_setup(project: Project) -> None:
    """Refuses, before any work is done, settings that this machine cannot follow."""
    compute, loggers = project.compute, project.tracking.loggers
    place(compute)
    needs = {
        "torchrec": (compute.tables == "sharded" or compute.strategy == "torchrec", "compute.tables=sharded"),
        "deepspeed": (compute.strategy == "deepspeed", "compute.strategy=deepspeed"),
        "wandb": ("wandb" in loggers, "tracking.loggers"),
        "mlflow": ("mlflow" in loggers, "tracking.loggers"),
    }
    for package, (needed, setting) in needs.items():
        if needed and not find_spec(package):
            fix = f"Install rec-pipeline[{package}]" if package in loggers else "Run `rec-pipeline doctor`"
            raise InputError(f"{setting} needs {package}, which is not installed. {fix}.")


def train(store: Store, project: Project, dataset: Artifact, launch: Launch) -> Artifact:
    """Reuses the checkpoint if it exists, and otherwise goes on from the latest snapshot of it."""
    check_setup(project)
    resolved = project.train.model_copy(update={"precision": resolve_precision(project)})
    recipe = Recipe(
        kind="checkpoint",
        code_version=_CODE_VERSION,
        inputs={"dataset": dataset.version},
        settings={
            "model": project.model.model_dump(mode="json"),
            "train": resolved.model_dump(mode="json", exclude=SAVING_ONLY),
            "filter_seen": project.recommend.filter_seen,
        },
    )

    def finish(draft: Draft, answers: list[Answer]) -> dict[str, Any]:
        items = read_parquet(dataset, "items.parquet", ["item_id", "train_events"])
        ids = pa.table({"item_id": items["item_id"], "trained": pc.greater(items["train_events"], 0)})
        write_parquet(draft, ids_name(ITEM_TABLE), ids)
        return answers[0].facts | {"weights_sha256": weights_sha256(draft)}

    return produce_on_ranks(store, project, recipe, launch, finish)
