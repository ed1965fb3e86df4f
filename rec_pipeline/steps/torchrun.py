"""Running a job's ranks on this machine, and seeing that none outlives its caller."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from rec_pipeline.steps.answers import read_answers
from rec_pipeline.steps.job import JOB_FILE, Answer, Job
from rec_pipeline.storage import files

LIFELINE = "REC_PIPELINE_LIFELINE"
"""Set for ranks whose standard input is a pipe from their launcher. When it closes, they stop."""

ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
"""glibc otherwise returns every large temporary to the kernel, and pays for its pages again each step."""

_DEFAULTS = {
    **ALLOCATOR,
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONSAFEPATH": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}


def run_ranks(
    job: Job, environment: Mapping[str, str] | None = None, poll: Callable[[], None] = lambda: None
) -> list[Answer]:
    """Calls `poll` several times a second until the ranks end. If it raises, they are stopped."""
    ranks = job.placement.ranks
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    settings = {LIFELINE: "1", "OMP_NUM_THREADS": str(job.placement.threads), **(environment or {})}
    if job.placement.device == "cpu":
        settings |= {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
    with files.scratch_folder() as folder:
        (folder / JOB_FILE).write_text(job.model_dump_json())
        command += [f"--log-dir={folder}", f"--nproc-per-node={ranks}", "-m", "rec_pipeline.worker"]
        with (folder / "output.log").open("wb") as output:
            process = subprocess.Popen(
                [*command, str(folder)],
                env=_DEFAULTS | _tools_on_path() | settings,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            while not _has_ended(process, 0.1):
                poll()
        finally:
            _stop(process, job.project.compute.stop_grace)
        return read_answers(folder, ranks, (folder / "output.log").read_text(errors="replace"))


def _tools_on_path() -> dict[str, str]:
    """DeepSpeed and `torch.compile` look for ninja, which is beside Python and so perhaps off the path."""
    return {**os.environ, "PATH": os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])}


def _has_ended(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _stop(process: subprocess.Popen[bytes], grace: float) -> None:
    """The ranks save and end by themselves, within `grace`, once their lifeline is cut."""
    assert process.stdin
    process.stdin.close()
    if not _has_ended(process, grace + 2):
        process.kill()
        process.wait()
