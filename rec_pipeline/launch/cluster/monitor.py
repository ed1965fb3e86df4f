"""Monitoring one submission from the queue to its end."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from rec_pipeline import progress
from rec_pipeline.config.launchers import ClusterLauncher
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.launch.cluster.control import (
    ControlChannel,
    Heartbeat,
    JobRequest,
    PollTimer,
    code_digest,
    silence,
)
from rec_pipeline.launch.cluster.outages import OutageTracker, longest_outage, retry
from rec_pipeline.launch.cluster.outcome import Node, judge, name
from rec_pipeline.launch.cluster.pipes import PipesRelay
from rec_pipeline.launch.cluster.submission import SECONDS_TO_REPORT, InterruptionError, Status, Submission
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.storage import files

log = logging.getLogger(__name__)

_KEPT_OUTPUT = 2**18
_SHORT_OUTAGE = 30
"""Seconds to retry the scheduler when it refuses a request, or when a job is being cancelled."""


class JobMonitor:
    def __init__(
        self,
        job: Job,
        submission: Submission,
        channel_uri: str,
        pipes: PipesRelay,
        show: Callable[[str], None],
    ) -> None:
        self._job, self._submission, self._pipes, self._show = job, submission, pipes, show
        self._compute, self._channel = job.project.compute, ControlChannel(channel_uri)
        self._silence = silence(self._compute)
        self._store, self._scheduler = OutageTracker(self._compute, show), OutageTracker(self._compute, show)
        self._nodes: dict[int, Node] = {}
        self._heartbeat, self._status = Heartbeat(), Status("active")
        self._heartbeat_at = -float("inf")
        self._was_submitted = self._has_final_reports = False
        self._first_arrival: float | None = None
        self._retrying_since: float | None = None
        self._store_timer, self._status_timer = PollTimer(0.2, min(2, self._silence / 5)), PollTimer(1, 30)
        # A scheduler that hangs must not hold up the heartbeats.
        self._status_thread = ThreadPoolExecutor(1, "scheduler")
        self._pending_status: Future[Status] | None = None

    def run(self, environment: Mapping[str, str], poll: Callable[[], None]) -> list[Answer]:
        """Submits the job and waits. On any exit, it cancels the job and removes the control channel."""
        request = JobRequest(
            code=code_digest(), job=self._job.model_dump(mode="json"), environment=dict(environment)
        )
        try:
            retry(lambda: self._channel.write_request(request), longest_outage(self._compute))
            retry(self._send_heartbeat, longest_outage(self._compute))
            retry(self._submit, self._silence)
            self._show(f"Submitted {self._submission.title}.")
            while not self._is_over():
                self._poll()
                self._check_liveness()
                poll()
            self._wind_down(lambda: self._has_final_reports)
            return judge(self._job, self._submission.title, self._nodes, self._status)
        finally:
            self._clean_up()

    def _submit(self) -> None:
        self._submission.submit(self._channel.uri)
        self._was_submitted = True

    def _is_over(self) -> bool:
        placement = self._job.placement
        answers = [len(node.ending.results.answers) for node in self._nodes.values() if node.ending]
        has_failed = any(count < placement.ranks_per_node for count in answers)
        return self._has_final_reports or has_failed or len(answers) == placement.nodes

    def _poll(self) -> None:
        time.sleep(0.1)
        self._poll_scheduler()
        if self._store_timer.is_due():
            with self._store.polling():
                self._read_reports()
                self._has_final_reports = self._status.has_ended
                if not self._heartbeat.endpoint and len(self._nodes) == self._job.placement.nodes:
                    self._heartbeat.endpoint, self._heartbeat_at = self._nodes[0].address, -float("inf")
                if time.monotonic() - self._heartbeat_at > self._silence / 5:
                    self._send_heartbeat()

    def _poll_scheduler(self) -> None:
        if not self._pending_status and not self._status.has_ended and self._status_timer.is_due():
            self._pending_status = self._status_thread.submit(self._submission.status)
        if not (self._pending_status and self._pending_status.done()):
            return
        before, pending, self._pending_status = self._status, self._pending_status, None
        with self._scheduler.polling():
            self._status = pending.result()
        if self._status.phase != before.phase:
            self._retrying_since = time.monotonic() if self._status.phase == "retrying" else None
        if not self._heartbeat.endpoint and self._status.phase in ("active", "retrying"):
            self._report_waiting()
            if self._status.detail != before.detail and self._status.detail:
                self._show(f"{self._submission.title}: {self._status.detail}")

    def _read_reports(self) -> None:
        for number, report in self._channel.receive():
            if number not in self._nodes:
                self._first_arrival = self._first_arrival if self._nodes else self._store.uptime
                self._nodes[number] = Node(report.address, self._store.uptime)
                self._report_waiting()
            node = self._nodes[number]
            node.heard_at, node.ending = self._store.uptime, report.ending or node.ending
            node.output = (node.output + report.output)[-_KEPT_OUTPUT:]
            if report.output.strip():
                self._show(f"{name(number, node)}: {report.output.rstrip()}")
            self._pipes.add(report.messages)

    def _report_waiting(self) -> None:
        arrived, nodes = len(self._nodes), self._job.placement.nodes
        progress.report("Waiting for nodes", arrived, nodes, self._status.detail if arrived < nodes else "")

    def _send_heartbeat(self) -> None:
        self._heartbeat.count += 1
        self._channel.write_heartbeat(self._heartbeat)
        self._heartbeat_at = time.monotonic()

    def _check_liveness(self) -> None:
        if not self._heartbeat.endpoint:  # Once the nodes run, their reports show that they are alive.
            self._scheduler.require(refusals_for=_SHORT_OUTAGE)
            self._check_start()
        self._store.require()
        for number, node in self._nodes.items():
            if not node.ending and self._is_silent(node):
                who = f"{name(number, node)} of {self._submission.title}"
                raise InterruptionError(f"{who} has been silent for {self._silence:g} s.")

    def _check_start(self) -> None:
        title, cluster, timeout = self._submission.title, self._compute.launcher, self._compute.timeout
        assert isinstance(cluster, ClusterLauncher)
        because = f": {self._status.detail}" if self._status.detail else "."
        none_came = not self._nodes and self._store.uptime > cluster.start_timeout
        some_came = self._first_arrival is not None and self._store.uptime - self._first_arrival > timeout
        since = self._retrying_since
        if self._status.phase == "stuck" or (
            since and (none_came or some_came or time.monotonic() - since > timeout)
        ):
            raise InputError(f"{title} cannot start{because}")
        if none_came:
            raise PipelineError(
                f"{title} got no node within compute.launcher.start_timeout ({cluster.start_timeout:g} s)"
                f"{because}"
            )
        if some_came:
            raise PipelineError(
                f"{title} got only {len(self._nodes)} of its {cluster.nodes} nodes within compute.timeout "
                f"({timeout:g} s){because}"
            )

    def _is_silent(self, node: Node) -> bool:
        return self._store.uptime - node.heard_at > self._silence

    def _wind_down(self, is_done: Callable[[], bool]) -> None:
        """Tells the nodes that the job is over, and gives them time to save and report. Acts only once."""
        if self._heartbeat.over:
            return
        self._heartbeat.over, self._heartbeat_at = True, -float("inf")
        self._store_timer, self._status_timer = PollTimer(0.2, 2), PollTimer(0.5, 2)
        deadline = time.monotonic() + self._compute.stop_grace + SECONDS_TO_REPORT
        while not is_done() and time.monotonic() < deadline:
            self._poll()

    def _clean_up(self) -> None:
        try:
            retry(self._submission.withdraw, _SHORT_OUTAGE if self._was_submitted else 0)
        except PipelineError as error:
            if self._was_submitted:
                log.warning("%s may have to be removed by hand. %s", self._submission.title, error)
        try:
            self._wind_down(self._all_nodes_ended)
        finally:
            self._status_thread.shutdown(wait=False)
            with suppress(PipelineError):  # Nodes also stop when the control channel is gone.
                files.remove(self._channel.uri)

    def _all_nodes_ended(self) -> bool:
        ended = (node.ending or self._is_silent(node) for node in self._nodes.values())
        return self._has_final_reports or all(ended)
