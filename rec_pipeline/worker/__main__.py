"""One rank of a job: `torchrun -m rec_pipeline.worker FOLDER`."""

import sys
from pathlib import Path

from rec_pipeline.launch.rank.dispatch import run_rank
from rec_pipeline.tasks.registry import load_worker

if __name__ == "__main__":
    run_rank(Path(sys.argv[1]), load_worker)
