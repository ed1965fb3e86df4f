"""Following one submission from the queue to its end."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from rec_pipeline import progress
from rec_pipeline.config.launchers import ClusterLauncher
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.launch.cluster.control import ControlChannel, Heartbeat, Order, Pace, code_digest, silence
from rec_pipeline.launch.cluster.outages import Service, longest_outage, retry
from rec_pipeline.launch.cluster.outcome import Node, judge, name
from rec_pipeline.launch.cluster.pipes import PipesRelay
from rec_pipeline.launch.cluster.submission import SECONDS_TO_REPORT, InterruptionError, Status, Submission
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.storage import files

log = logging.getLogger(__name__)

_KEPT_OUTPUT = 2**18
_SHORT_OUTAGE = 30
"""Seconds to wait for the scheduler where the user waits too: for a refusal to end, or to cancel a job."""


class JobMonitor:
    def __init__(
        self, job: Job, submission: Submission, mailbox: str, pipes: PipesRelay, show: Callable[[str], None]
    ) -> None:
        self._job, self._submission, self._pipes, self._show = job, submission, pipes, show
        self._compute, self._mailbox = job.project.compute, ControlChannel(mailbox)
        self._silence = silence(self._compute)
        self._store, self._scheduler = Service(self._compute, show), Service(self._compute, show)
        self._nodes: dict[int, Node] = {}
        self._beat, self._status = Heartbeat(), Status("active")
        self._beaten_at = -float("inf")
        self._was_submitted = self._has_last_letters = False
        self._first_arrival: float | None = None
        self._retrying_since: float | None = None
        self._reading, self._asking = Pace(0.2, min(2, self._silence / 5)), Pace(1, 30)
        # A scheduler that hangs must not hold up the heartbeats.
        self._asker = ThreadPoolExecutor(1, "scheduler")
        self._question: Future[Status] | None = None

    def run(self, environment: Mapping[str, str], poll: Callable[[], None]) -> list[Answer]:
        """However this ends, nothing of the submission is left running, nor anything in the store."""
        order = Order(
            code=code_digest(), job=self._job.model_dump(mode="json"), environment=dict(environment)
        )
        try:
            retry(lambda: self._mailbox.write_order(order), longest_outage(self._compute))
            retry(self._send_beat, longest_outage(self._compute))
            retry(self._submit, self._silence)
            self._show(f"Submitted {self._submission.title}.")
            while not self._is_over():
                self._look()
                self._require_life()
                poll()
            self._wind_down(lambda: self._has_last_letters)
            return judge(self._job, self._submission.title, self._nodes, self._status)
        finally:
            self._clean_up()

    def _submit(self) -> None:
        self._submission.submit(self._mailbox.uri)
        self._was_submitted = True

    def _is_over(self) -> bool:
        placement = self._job.placement
        answers = [len(node.ending.results.answers) for node in self._nodes.values() if node.ending]
        has_failed = any(count < placement.ranks_per_node for count in answers)
        return self._has_last_letters or has_failed or len(answers) == placement.nodes

    def _look(self) -> None:
        time.sleep(0.1)
        self._ask_scheduler()
        if self._reading.is_due():
            with self._store.polling():
                self._read_letters()
                self._has_last_letters = self._status.has_ended
                if not self._beat.endpoint and len(self._nodes) == self._job.placement.nodes:
                    self._beat.endpoint, self._beaten_at = self._nodes[0].address, -float("inf")
                if time.monotonic() - self._beaten_at > self._silence / 5:
                    self._send_beat()

    def _ask_scheduler(self) -> None:
        if not self._question and not self._status.has_ended and self._asking.is_due():
            self._question = self._asker.submit(self._submission.status)
        if not (self._question and self._question.done()):
            return
        before, question, self._question = self._status, self._question, None
        with self._scheduler.polling():
            self._status = question.result()
        if self._status.phase != before.phase:
            self._retrying_since = time.monotonic() if self._status.phase == "retrying" else None
        if not self._beat.endpoint and self._status.phase in ("active", "retrying"):
            self._report_waiting()
            if self._status.detail != before.detail and self._status.detail:
                self._show(f"{self._submission.title}: {self._status.detail}")

    def _read_letters(self) -> None:
        for number, letter in self._mailbox.receive():
            if number not in self._nodes:
                self._first_arrival = self._first_arrival if self._nodes else self._store.uptime
                self._nodes[number] = Node(letter.address, self._store.uptime)
                self._report_waiting()
            node = self._nodes[number]
            node.heard_at, node.ending = self._store.uptime, letter.ending or node.ending
            node.output = (node.output + letter.output)[-_KEPT_OUTPUT:]
            if letter.output.strip():
                self._show(f"{name(number, node)}: {letter.output.rstrip()}")
            self._pipes.add(letter.messages)

    def _report_waiting(self) -> None:
        arrived, nodes = len(self._nodes), self._job.placement.nodes
        progress.report("Waiting for nodes", arrived, nodes, self._status.detail if arrived < nodes else "")

    def _send_beat(self) -> None:
        self._beat.count += 1
        self._mailbox.write_beat(self._beat)
        self._beaten_at = time.monotonic()

    def _require_life(self) -> None:
        if not self._beat.endpoint:  # Afterwards the nodes' letters show that they live.
            self._scheduler.require(refusals_for=_SHORT_OUTAGE)
            self._require_start()
        self._store.require()
        for number, node in self._nodes.items():
            if not node.ending and self._is_silent(node):
                who = f"{name(number, node)} of {self._submission.title}"
                raise InterruptionError(f"{who} has been silent for {self._silence:g} s.")

    def _require_start(self) -> None:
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
        """Tells the nodes, once, that it is over, and gives them time to save and to say so."""
        if self._beat.over:
            return
        self._beat.over, self._beaten_at = True, -float("inf")
        self._reading, self._asking = Pace(0.2, 2), Pace(0.5, 2)
        deadline = time.monotonic() + self._compute.stop_grace + SECONDS_TO_REPORT
        while not is_done() and time.monotonic() < deadline:
            self._look()

    def _clean_up(self) -> None:
        try:
            retry(self._submission.withdraw, _SHORT_OUTAGE if self._was_submitted else 0)
        except PipelineError as error:
            if self._was_submitted:
                log.warning("%s may have to be removed by hand. %s", self._submission.title, error)
        try:
            self._wind_down(self._nobody_is_left)
        finally:
            self._asker.shutdown(wait=False)
            with suppress(PipelineError):  # Nodes also stop once their mailbox has gone.
                files.remove(self._mailbox.uri)

    def _nobody_is_left(self) -> bool:
        ended = (node.ending or self._is_silent(node) for node in self._nodes.values())
        return self._has_last_letters or all(ended)
