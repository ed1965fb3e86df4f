"""One rank of a job: `torchrun -m rec_pipeline.worker FOLDER`."""

import os
import sys
from functools import partial
from pathlib import Path

from rec_pipeline.launch.job import JOB_FILE, Job
from rec_pipeline.launch.rank.dispatch import answer, record_failure
from rec_pipeline.launch.rank.watchdog import Watchdog
from rec_pipeline.tasks.registry import load_worker

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = Job.model_validate_json((folder / JOB_FILE).read_bytes())
    watchdog = Watchdog(job.project.compute.stop_grace, partial(record_failure, folder))
    done = answer(job, folder, watchdog, load_worker)
    os._exit(0 if done else 1)  # An orderly shutdown takes a second, and waits forever for a dead peer.
