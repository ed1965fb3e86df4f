"""Doing one rank's share of a job, and leaving its answer or its failure in the job's folder."""

import gc
import os
import time
import traceback
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from rec_pipeline.errors import DivergedError, InputError, PipelineError, StoppedError
from rec_pipeline.launch.job import Failure, Job, answer_file, failure_file
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.recommend import recommend
from rec_pipeline.launch.rank.relay import reporting
from rec_pipeline.launch.rank.watchdog import Watchdog
from rec_pipeline.launch.rank.worker import Program, TaskWorker
from rec_pipeline.storage import disk, files


def answer(job: Job, folder: Path, watchdog: Watchdog, load_worker: Callable[[str], TaskWorker]) -> bool:
    """Whether the work was done."""
    number = int(os.environ["RANK"])
    try:
        with reporting(number == 0), files.scratch_folder(near=str(folder)) as scratch:
            program = _load_program(load_worker, job.task.name, job.recipe.kind)
            result = program(job, Rank(number, job.placement, scratch, watchdog))
        files.create(str(answer_file(folder, number)), result.model_dump_json().encode())
    except BaseException as error:
        record_failure(folder, error)
        return False
    return True


@cache
def _load_program(load_worker: Callable[[str], TaskWorker], task: str, kind: str) -> Program:
    """Imports what makes that kind of artifact. The garbage collector pauses, and then skips all of it."""
    gc.disable()
    try:
        worker = load_worker(task)
        if kind in ("checkpoint", "refit"):
            from rec_pipeline.launch.rank.train import train  # Only training pays for importing Fabric.

            return partial(train, worker)
        from rec_pipeline.launch.rank.evaluate import evaluate

        shared: dict[str, Program] = {
            "evaluation": partial(evaluate, worker.tester),
            "recommendations": partial(recommend, worker),
        }
        return {**shared, **worker.PROGRAMS}[kind]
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
