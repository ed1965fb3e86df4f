"""One node of a job on a cluster: `python -m rec_pipeline.worker.node INDEX_VARIABLE CHANNEL_URI`.

It reads the job from the control channel, runs its ranks under torchrun, and reports their output and result.
"""

import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rec_pipeline.config.gpus import gpu_count
from rec_pipeline.errors import PipelineError, StoppedError
from rec_pipeline.launch.cluster.control import (
    LONGEST_SILENCE,
    ControlChannel,
    JobRequest,
    NodeExit,
    NodeReport,
    PollTimer,
    code_digest,
    silence,
)
from rec_pipeline.launch.cluster.outages import OutageTracker, longest_outage
from rec_pipeline.launch.cluster.pipes import redirected
from rec_pipeline.launch.job import Job
from rec_pipeline.launch.messages import MESSAGES_FILE, Lines
from rec_pipeline.launch.results import Results
from rec_pipeline.launch.torchrun import OUTPUT_FILE, run_torchrun
from rec_pipeline.storage import files
from rec_pipeline.storage.backend import PATIENCE_VARIABLE


class _Node:
    def __init__(self, number: int, channel: ControlChannel, job: Job, folder: Path, address: str) -> None:
        self._number, self._channel, self._job = number, channel, job
        self._folder, self._address = folder, address
        self._silence = silence(job.project.compute)
        self._output, self._messages = Lines(folder / OUTPUT_FILE), Lines(folder / MESSAGES_FILE)
        self._unsent: list[NodeReport] = []
        self._store, self._heartbeat = OutageTracker(job.project.compute, print), channel.read_heartbeat()
        os.environ[PATIENCE_VARIABLE] = "2"  # Short retries keep the polling loop responsive to signals.
        self._heard_at, self._written_at = self._store.uptime, -float("inf")
        self._timer = PollTimer(0.3, min(5, self._silence / 5))
        self._has_signal = self._signalled = self._abandoned = self._missed_heartbeat = False
        for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(stop, self._note_signal)

    def run(self, request: JobRequest) -> bool:
        """Runs this node's ranks, and returns whether all of them succeeded."""
        placement = self._job.placement
        environment = redirected(request.environment, self._folder / MESSAGES_FILE)
        environment[PATIENCE_VARIABLE] = str(longest_outage(self._job.project.compute))
        with suppress(StoppedError):
            while not self._heartbeat.endpoint:  # Pods can start many minutes apart.
                self._poll()
                time.sleep(0.1)
            endpoint = self._heartbeat.endpoint if placement.nodes > 1 else None
            run_torchrun(self._job, self._folder, environment, self._poll, endpoint)
        results = Results.read(self._folder, placement.ranks)
        with suppress(StoppedError):
            self._poll()  # For a signal that reached the ranks too, and ended them first.
        self._queue_report(NodeExit(results=results, signalled=self._signalled, abandoned=self._abandoned))
        with self._store.polling():
            self._send()
        # Node 0 holds the rendezvous. And when a node leaves, the scheduler may stop the others, which
        # must know by then that this is no pre-emption.
        self._timer = PollTimer(0.3, 5)
        while not self._abandoned and (self._unsent or not (self._heartbeat.over or self._has_signal)):
            time.sleep(0.1)
            if self._timer.is_due():
                self._exchange()
        return len(results.answers) == placement.ranks_per_node

    def _note_signal(self, *_: object) -> None:
        self._has_signal = True

    def _poll(self) -> None:
        had_signal = self._has_signal
        if self._timer.is_due() or had_signal:
            self._exchange()
        self._signalled |= had_signal and not self._heartbeat.over
        if had_signal or self._heartbeat.over or self._abandoned:
            raise StoppedError

    def _exchange(self) -> None:
        """Reads the heartbeat and sends the waiting reports. A short outage of the store is tolerated."""
        self._queue_report()
        try:
            with self._store.polling():
                if (heartbeat := self._channel.read_heartbeat()) != self._heartbeat:
                    self._heartbeat, self._heard_at = heartbeat, self._store.uptime
                self._missed_heartbeat = False
                self._send()
            self._store.require()
        except FileNotFoundError:  # A network file system can miss a file once while it is being replaced.
            self._abandoned, self._missed_heartbeat = self._missed_heartbeat, True
        except PipelineError:
            self._abandoned = True
        if self._store.uptime - self._heard_at > self._silence:
            self._abandoned = True

    def _queue_report(self, ending: NodeExit | None = None) -> None:
        output, messages = self._output.take(), self._messages.take().splitlines()
        print(output, end="", flush=True)
        if output or messages or ending or time.monotonic() - self._written_at > self._silence / 5:
            self._unsent.append(
                NodeReport(address=self._address, output=output, messages=messages, ending=ending)
            )
            self._written_at = time.monotonic()

    def _send(self) -> None:
        while self._unsent:
            self._channel.send(self._number, self._unsent[0])
            del self._unsent[0]


@contextmanager
def _address(hosts_rendezvous: bool) -> Iterator[str]:
    """Yields this node's address. Node 0 also hosts the rendezvous for as long as the block lasts.

    torchrun's own would close 5 minutes after its local ranks end, which stops ranks that still work.
    """
    if not hosts_rendezvous:
        yield socket.getfqdn()
        return
    from torch.distributed import TCPStore

    store = TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
    yield f"{socket.getfqdn()}:{store.port}"


def _refusal(request: JobRequest) -> str | None:
    if request.code != code_digest():
        return (
            f"has other code of rec-pipeline ({code_digest()}) than the launcher ({request.code}). "
            "Install the same, or build the image again."
        )
    placement = Job.model_validate(request.job).placement
    if placement.device == "cuda" and gpu_count() < placement.ranks_per_node:
        return (
            f"needs {placement.ranks_per_node} GPU(s), and torch can use {gpu_count()} there. "
            "Run `rec-pipeline doctor` on it."
        )
    return None


def serve(number: int, channel: ControlChannel) -> bool:
    try:
        os.environ[PATIENCE_VARIABLE] = str(LONGEST_SILENCE)  # The job's settings are not known yet.
        request = channel.read_request()
        if refusal := _refusal(request):
            channel.send(number, NodeReport(address=socket.getfqdn(), ending=NodeExit(refusal=refusal)))
            return False
        job = Job.model_validate(request.job)
        with files.scratch_folder() as folder, _address(number == 0 and job.placement.nodes > 1) as address:
            return _Node(number, channel, job, folder, address).run(request)
    except FileNotFoundError as error:
        sys.exit(f"{socket.gethostname()} does not find {error.filename}. All nodes must share the store.")
    except PipelineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(0 if serve(int(os.environ[sys.argv[1]]), ControlChannel(sys.argv[2])) else 1)
