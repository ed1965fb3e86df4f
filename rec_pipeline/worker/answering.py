"""Doing one rank's share of a job, and leaving its answer or its failure in the job's folder."""

import gc
import os
import time
import traceback
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from rec_pipeline.errors import DivergedError, InputError, PipelineError, StoppedError
from rec_pipeline.steps.job import Failure, Job, answer_file, failure_file
from rec_pipeline.storage import disk, files
from rec_pipeline.worker.rank import Rank
from rec_pipeline.worker.reporting import reporting
from rec_pipeline.worker.watchdog import Watchdog

_WORK = {
    "item_features": "encode",
    "checkpoint": "train",
    "refit": "train",
    "item_embeddings": "embed",
    "evaluation": "evaluate",
    "reranking": "rerank",
    "recommendations": "recommend",
}
"""The module that makes each kind of artifact. Only the one that is needed gets imported."""


def answer(job: Job, folder: Path, watchdog: Watchdog) -> bool:
    """Whether the work was done."""
    number = int(os.environ["RANK"])
    try:
        with reporting(number == 0), files.scratch_folder(near=str(folder)) as scratch:
            work = _import_quickly(f"rec_pipeline.worker.{_WORK[job.recipe.kind]}")
            result = work.run(job, Rank(number, job.placement, scratch, watchdog))
        files.create(str(answer_file(folder, number)), result.model_dump_json().encode())
    except BaseException as error:
        record_failure(folder, error)
        return False
    return True


@cache
def _import_quickly(name: str) -> ModuleType:
    """The garbage collector pauses meanwhile, and afterwards skips all that was imported."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def record_failure(folder: Path, error: BaseException) -> None:
    if isinstance(error, OSError) and error.errno in disk.FULL:
        error = disk.explain(error, "write", error.filename or str(folder))
    if isinstance(error, StoppedError):
        failure = Failure(kind="stopped", message=str(error), time=time.time())
    elif isinstance(error, PipelineError):
        kind = (
            "input"
            if isinstance(error, InputError)
            else "diverged"
            if isinstance(error, DivergedError)
            else "explained"
        )
        failure = Failure(kind=kind, message=str(error), time=time.time())
    else:
        failure = Failure(
            kind="unexpected", message="".join(traceback.format_exception(error)), time=time.time()
        )
    # The disk may be full, so the launcher's log gets the message too.
    print(failure.message, flush=True)
    files.create(str(failure_file(folder, int(os.environ["RANK"]))), failure.model_dump_json().encode())
