"""`evaluate`: the test figures of a checkpoint that exists."""

from datetime import date
from typing import Any

from rec_pipeline.cli.summary import evaluation_summary
from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.config.project import Project
from rec_pipeline.lifecycle.dataset import dataset_as_of
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.promotion import find_checkpoint
from rec_pipeline.lifecycle.report import PAGE, write_report
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline.training.facts import CheckpointFacts


def evaluate_checkpoint(project: Project, version: str, wanted: date | None) -> dict[str, Any]:
    """Evaluates on the checkpoint's own dataset or, given a date, on the project's events up to it."""
    pipeline = open_pipeline(project)
    checkpoint = find_checkpoint(pipeline.store, version)
    with showing_progress(), pipeline.store.undoing_on_bad_input():
        dataset = dataset_as_of(pipeline, wanted) if wanted else None
        evaluation = evaluate(pipeline, embed_items(pipeline, checkpoint), dataset)
        report = write_report(pipeline, evaluation).file(PAGE)
    described = {"version": checkpoint.version, "uri": checkpoint.uri, "reused": True}
    described["weights_sha256"] = CheckpointFacts.of(checkpoint).weights_sha256
    return {"as_of": wanted, "checkpoint": described, "report": report} | evaluation_summary(evaluation)
