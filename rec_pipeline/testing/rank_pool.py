"""Real ranks under torchrun that stay up between jobs, because starting them takes longer than a test."""

import atexit
import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from importlib import import_module
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rec_pipeline import progress
from rec_pipeline.launch.job import JOB_FILE, Answer, Job, Launch, answer_file, failure_file
from rec_pipeline.launch.results import read_answers
from rec_pipeline.launch.torchrun import OUTPUT_FILE

_PATIENCE = 500
"""Seconds. DeepSpeed's Adam takes minutes to compile on a slow, busy machine."""
_Group = tuple[subprocess.Popen[bytes], Path, Iterator[int]]
"""Some ranks' agent, the folder of their jobs, and the numbers for those."""


class RankPool:
    """A `Launch`. `pool.doing("module:function", *arguments)` surrounds the work with that context."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._groups: dict[tuple[str, int], _Group] = {}
        self._started = count()
        self.log = ""
        """What rank 0 logged in the last job."""

    def __call__(self, job: Job, hook: Sequence[object] = ()) -> list[Answer]:
        folder = self._folder / f"job-{next(self._started)}"
        folder.mkdir()
        self.run_in(job, folder, hook=hook)
        return read_answers(folder, job.placement.ranks, self.log)

    def run_in(self, job: Job, folder: Path, *_: object, hook: Sequence[object] = ()) -> None:
        """Stands in for `run_torchrun`."""
        group = job.placement.device, (ranks := job.placement.ranks)
        if group not in self._groups:
            self._groups[group] = self._start(*group)
        process, queue, numbers = self._groups[group]
        (folder / JOB_FILE).write_text(job.model_dump_json())
        (folder / "hook").write_text("\n".join(map(str, hook)))
        logged = (queue / "output.log").stat().st_size
        (queue / str(next(numbers))).symlink_to(folder)
        if not self._wait(process, folder, ranks):
            self._end(group)
        self.log = (queue / "output.log").read_bytes()[logged:].decode(errors="replace")
        (folder / OUTPUT_FILE).write_text(self.log)

    def doing(self, *hook: object) -> Launch:
        """Only training meets the hook."""
        return lambda job: self(job, hook if job.recipe.kind != "item_features" else ())

    def close(self) -> None:
        for group in list(self._groups):
            self._end(group)

    def _wait(self, process: subprocess.Popen[bytes], folder: Path, ranks: int) -> bool:
        """Whether all ranks came to an end together, and so can take another job."""
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline and process.poll() is None:
            failed = [failure_file(folder, rank).exists() for rank in range(ranks)]
            if all(failed) or all(answer_file(folder, rank).exists() for rank in range(ranks)):
                return True
            if any(failed):
                deadline = min(deadline, time.monotonic() + 5)
            time.sleep(0.02)
        return False

    def _start(self, device: str, ranks: int) -> _Group:
        queue = self._folder / f"group-{next(self._started)}"
        queue.mkdir()
        command = [sys.executable, "-m", __name__, str(queue), device, str(ranks)]
        settings = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        settings |= {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}  # pytest adds to it.
        settings |= {"PATH": f"{os.environ['PATH']}:{Path(sys.executable).parent}"}
        settings |= {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"} if device == "cpu" else {}
        with (queue / "output.log").open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=queue,
                env=os.environ | settings,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )
        return process, queue, count()

    def _end(self, group: tuple[str, int]) -> None:
        process, _, _ = self._groups.pop(group)
        assert process.stdin
        process.stdin.close()
        process.wait(30)


@cache
def shared_pool() -> RankPool:
    """One for each process of the tests, as a rank takes ten seconds to start."""
    folder = TemporaryDirectory(prefix="ranks-")
    pool = RankPool(Path(folder.name))
    atexit.register(folder.cleanup)
    atexit.register(pool.close)
    return pool


class _Watchdog:
    """Lets a hook do what SIGTERM does."""

    stop: Any = None

    @contextmanager
    def graceful(self, stop: threading.Event) -> Iterator[None]:
        self.stop = stop
        yield


def is_last_rank() -> bool:
    return int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1


def stop_after(watchdog: _Watchdog, step: str) -> AbstractContextManager[None]:
    """A hook. Only the last rank is told to stop."""

    def listen(update: progress.Update) -> None:
        if update.done == int(step) - 1 and is_last_rank():
            watchdog.stop.set()

    return progress.listening(listen)


def _launch(queue: Path, device: str, ranks: int) -> None:
    """Starts torchrun's agent. Ranks on the CPU are forked, so they share the imports that are done here."""
    from torch.distributed.launcher import LaunchConfig, elastic_launch

    from rec_pipeline.launch.rank.dispatch import load_program
    from rec_pipeline.tasks.registry import load_worker

    if device == "cpu":
        load_program(load_worker, "retrieval", "checkpoint")
        for module in ("torchrec", "deepspeed") if ranks > 1 else ():
            import_module(module)
        gc.freeze()
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=ranks,
        run_id=queue.name,
        rdzv_backend="c10d",
        rdzv_endpoint="127.0.0.1:0",
        local_addr="127.0.0.1",
        max_restarts=0,
        start_method="fork" if device == "cpu" else "spawn",
    )
    elastic_launch(config, _serve)(queue)


def _serve(queue: Path) -> None:
    from rec_pipeline.launch.rank.dispatch import answer
    from rec_pipeline.tasks.registry import load_worker

    # After a status of 0, the agent would wait for a return value.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    for number in count():
        folder = queue / str(number)
        while not folder.exists():
            time.sleep(0.02)
        watchdog: Any = _Watchdog()
        with ExitStack() as stack:
            if hook := (folder / "hook").read_text().splitlines():
                module, function = hook[0].split(":")
                stack.enter_context(getattr(import_module(module), function)(watchdog, *hook[1:]))
            answer(Job.model_validate_json((folder / JOB_FILE).read_bytes()), folder, watchdog, load_worker)


if __name__ == "__main__":
    _launch(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
