"""One rank of a job: `torchrun -m rec_pipeline.worker FOLDER`."""

import os
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from rec_pipeline.errors import InputError, PipelineError, StoppedError
from rec_pipeline.steps.job import JOB_FILE, Failure, Job, answer_file, failure_file
from rec_pipeline.storage import disk, files
from rec_pipeline.worker.rank import Rank
from rec_pipeline.worker.reporting import reporting
from rec_pipeline.worker.watchdog import Watchdog

_WORK = {"checkpoint": "train", "evaluation": "evaluate", "recommendations": "recommend"}
"""The module that makes each kind of artifact. Only the one that is needed gets imported."""


def main(folder: Path) -> int:
    job = Job.model_validate_json((folder / JOB_FILE).read_bytes())
    number = int(os.environ["RANK"])

    def fail(error: BaseException) -> None:
        _write(failure_file(folder, number), _describe(error))

    watchdog = Watchdog(job.project.compute.stop_grace, fail)
    try:
        with reporting(number == 0), files.scratch_folder(near=str(folder)) as scratch:
            work = import_module(f"rec_pipeline.worker.{_WORK[job.recipe.kind]}")
            answer = work.run(job, Rank(number, job.placement, scratch, watchdog))
        _write(answer_file(folder, number), answer)
    except BaseException as error:
        fail(error)
        return 1
    return 0


def _write(path: Path, record: BaseModel) -> None:
    files.create(str(path), record.model_dump_json().encode())


def _describe(error: BaseException) -> Failure:
    if isinstance(error, OSError) and error.errno in disk.FULL:
        error = disk.explain(error, "write", error.filename or "a file")
    if isinstance(error, StoppedError):
        return Failure(kind="stopped", message=str(error), time=time.time())
    if isinstance(error, PipelineError):
        kind = "input" if isinstance(error, InputError) else "explained"
        return Failure(kind=kind, message=str(error), time=time.time())
    return Failure(kind="unexpected", message="".join(traceback.format_exception(error)), time=time.time())


if __name__ == "__main__":
    status = main(Path(sys.argv[1]))
    sys.stdout.flush()
    os._exit(status)  # An orderly shutdown takes a second, and waits forever for a peer that has died.
