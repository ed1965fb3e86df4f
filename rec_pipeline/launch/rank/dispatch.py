"""Doing one rank's share of a job, and leaving its answer or its failure in the job's folder."""

import gc
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from rec_pipeline.launch.job import FAILURE_KINDS, JOB_FILE, Failure, Job, answer_file, failure_file
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.recommend import recommend
from rec_pipeline.launch.rank.relay import reporting
from rec_pipeline.launch.rank.watchdog import Watchdog
from rec_pipeline.launch.rank.worker import Program, TaskWorker
from rec_pipeline.storage import disk, files


def run_rank(folder: Path, load_worker: Callable[[str], TaskWorker]) -> NoReturn:
    job = Job.model_validate_json((folder / JOB_FILE).read_bytes())
    watchdog = Watchdog(job.project.compute.stop_grace, partial(record_failure, folder))
    done = answer(job, folder, watchdog, load_worker)
    os._exit(0 if done else 1)  # An orderly shutdown takes a second, and waits forever for a dead peer.


def answer(job: Job, folder: Path, watchdog: Watchdog, load_worker: Callable[[str], TaskWorker]) -> bool:
    """Runs this rank's program and writes its answer or failure. Returns whether it succeeded."""
    number = int(os.environ["RANK"])
    try:
        with reporting(number == 0), files.scratch_folder(near=str(folder)) as scratch:
            program = load_program(load_worker, job.task.name, job.recipe.kind)
            result = program(job, Rank(number, job.placement, scratch, watchdog))
        files.create(str(answer_file(folder, number)), result.model_dump_json().encode())
    except BaseException as error:
        record_failure(folder, error)
        return False
    return True


@cache
def load_program(load_worker: Callable[[str], TaskWorker], task: str, kind: str) -> Program:
    """Imports the program for that kind of artifact, keeping the modules out of garbage collection."""
    gc.disable()
    try:
        worker = load_worker(task)
        if kind in ("checkpoint", "refit"):
            _import_fabric()
            from rec_pipeline.launch.rank.train import train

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


def _import_fabric() -> None:
    """Without torchmetrics, whose version alone it reads, and which imports transformers and Matplotlib."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("torchmetrics", None)
    try:
        import_module("lightning_fabric")
    finally:
        if not modules["torchmetrics"]:
            del modules["torchmetrics"]


def record_failure(folder: Path, error: BaseException) -> None:
    if isinstance(error, OSError) and error.errno in disk.FULL:
        error = disk.explain(error, "write", error.filename or str(folder))
    kind = next((kind for kind, own in FAILURE_KINDS.items() if isinstance(error, own)), "unexpected")
    message = "".join(traceback.format_exception(error)) if kind == "unexpected" else str(error)
    failure = Failure(kind=kind, message=message, time=time.time())
    # The disk may be full, so the launcher's log gets the message too.
    print(failure.message, flush=True)
    files.create(str(failure_file(folder, int(os.environ["RANK"]))), failure.model_dump_json().encode())
