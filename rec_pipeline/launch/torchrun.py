"""Running a job's ranks under torchrun. No rank outlives the caller."""

import math
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from rec_pipeline.launch.cluster.launching import run_on_cluster
from rec_pipeline.launch.forkserver import ForkedRank, ForkRequest
from rec_pipeline.launch.job import JOB_FILE, Answer, Job
from rec_pipeline.launch.results import killed_line, read_answers
from rec_pipeline.storage import files

OUTPUT_FILE = "output.log"

LIFELINE = "REC_PIPELINE_LIFELINE"
"""Set for ranks whose standard input is a pipe from their launcher. When it closes, they stop."""

ALLOCATOR = {
    # glibc otherwise returns every large temporary to the kernel, and pays for its pages again each step.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # Transparent huge pages, where the kernel offers them.
}

_DEFAULTS = {
    **ALLOCATOR,
    "PYTHONSAFEPATH": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}
_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
_ALONE = {
    **dict.fromkeys(["RANK", "LOCAL_RANK", "GROUP_RANK", "MASTER_PORT"], "0"),
    **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], "1"),
    "MASTER_ADDR": "127.0.0.1",
}
"""The variables that torchrun would set for a single rank. Port 0 means any free port."""

_Process = subprocess.Popen[bytes] | ForkedRank


def run_ranks(
    job: Job,
    environment: Mapping[str, str] | None = None,
    poll: Callable[[], None] = lambda: None,
    show: Callable[[str], None] = lambda _: None,
) -> list[Answer]:
    """Runs the ranks with `compute.launcher`, calling `poll` until they end. If it raises, they are stopped.

    `show` receives the output of a cluster's nodes.
    """
    if job.project.compute.launcher.kind != "local":
        return run_on_cluster(job, environment or {}, poll, show)
    with files.scratch_folder() as folder:
        run_torchrun(job, folder, environment or {}, poll)
        return read_answers(folder, job.placement.ranks, (folder / OUTPUT_FILE).read_text(errors="replace"))


def run_torchrun(
    job: Job,
    folder: Path,
    environment: Mapping[str, str],
    poll: Callable[[], None],
    endpoint: str | None = None,
) -> None:
    """Runs this machine's ranks, which leave their results in `folder`. Several nodes meet at `endpoint`."""
    (folder / JOB_FILE).write_text(job.model_dump_json())
    (folder / OUTPUT_FILE).write_bytes(b"")
    process = _start(job, folder, environment, endpoint)
    try:
        while not _has_ended(process, 0.1):
            poll()
    finally:
        _stop(process, job.project.compute.stop_grace)
    if job.placement.ranks == 1 and (code := process.wait()) < 0:
        with (folder / OUTPUT_FILE).open("a") as log:
            log.write(killed_line(0, -code))


def _start(job: Job, folder: Path, environment: Mapping[str, str], endpoint: str | None) -> _Process:
    placement, output = job.placement, folder / OUTPUT_FILE
    settings = _DEFAULTS | ({} if endpoint else _LOOPBACK) | _tools_on_path()
    settings |= {LIFELINE: "1", "OMP_NUM_THREADS": str(placement.threads)}
    if placement.device == "cpu":
        settings |= {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
    command = [sys.executable, "-u", "-m", "rec_pipeline.worker", str(folder)]
    if placement.ranks > 1:
        command = [*_torchrun(job, folder, endpoint), *command[2:]]
    else:
        settings |= _ALONE
        # An import may touch CUDA, which does not survive a fork. A cluster's node has only one job.
        if placement.device == "cpu" and job.project.compute.launcher.kind == "local":
            return ForkedRank(
                ForkRequest(folder, output, job.task.name, job.recipe.kind, {**environment}), settings
            )
    with output.open("ab") as file:
        return subprocess.Popen(
            command,
            env={**settings, **environment},
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


def _torchrun(job: Job, folder: Path, endpoint: str | None) -> list[str]:
    compute, placement = job.project.compute, job.placement
    command = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={placement.nodes}"]
    if endpoint:
        seconds = math.ceil(compute.timeout)
        command += ["--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint}", f"--rdzv-id={job.recipe.version}"]
        command += [f"--rdzv-conf=is_host=0,join_timeout={seconds},read_timeout={seconds}"]
    else:
        command += ["--standalone", "--local-addr=127.0.0.1"]
    # torchrun would kill a rank 30 s after SIGTERM, however long that may take to save.
    command += [f"--shutdown-timeout={math.ceil(compute.stop_grace) + 2}", f"--log-dir={folder}"]
    return [*command, f"--nproc-per-node={placement.ranks_per_node}"]


def _tools_on_path() -> dict[str, str]:
    """DeepSpeed and `torch.compile` look for ninja, which is beside Python and so perhaps off the path."""
    return {**os.environ, "PATH": os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])}


def _has_ended(process: _Process, seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _stop(process: _Process, grace: float) -> None:
    """Closes the ranks' standard input, which makes them save and exit. Kills torchrun after `grace`."""
    assert process.stdin
    process.stdin.close()
    if not _has_ended(process, grace + 2):
        process.kill()
        process.wait()
