"""A submission's result or cause of failure, from the nodes' reports and the scheduler's final status."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rec_pipeline.errors import InputError, PipelineError, StoppedError
from rec_pipeline.launch.cluster.control import NodeExit
from rec_pipeline.launch.cluster.submission import InterruptionError, Status
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.results import Results, answers_of, signal_of, silent_end

_NCCL_TIMEOUT = "collective operation timeout"
_NO_CONTACT = re.compile(
    rf"^.*({_NCCL_TIMEOUT}|gloo/transport|Gloo connectFullMesh|timeout caused pair closure|ncclRemoteError|"
    r"Dist(Network|Store)Error:|Rendezvous(Connection|Timeout)Error\b).*$",
    re.MULTILINE,
)


@dataclass
class Node:
    """What the launcher knows about a node that has reported."""

    address: str
    heard_at: float
    """The time of its last report, on the clock of the store's `OutageTracker.uptime`."""
    output: str = ""
    """The last part of what it has printed."""
    ending: NodeExit | None = None


def judge(job: Job, title: str, nodes: Mapping[int, Node], status: Status) -> list[Answer]:
    """Returns the ranks' answers, or raises the root cause: one failing node makes all the others fail."""
    ranks, results = job.placement.ranks, Results()
    for number, node in sorted(nodes.items()):
        if node.ending and node.ending.refusal:
            raise InputError(f"{name(number, node)} of {title} {node.ending.refusal}")
        if node.ending:
            results.answers |= node.ending.results.answers
            results.failures |= node.ending.results.failures
    if len(results.answers) < ranks:
        results.raise_explained()
        _raise_cluster_fault(job, title, nodes, status)
        _raise_rank_fault(job, results, nodes)
    return answers_of(results, ranks, "\n".join(node.output for node in nodes.values()))


def name(number: int, node: Node) -> str:
    return f"Node {number} ({node.address.partition(':')[0]})"


def _raise_cluster_fault(job: Job, title: str, nodes: Mapping[int, Node], status: Status) -> None:
    if status.phase == "cancelled":
        raise StoppedError(f"{title} was cancelled from outside. Run again to go on.")
    if status.phase == "interrupted":
        raise InterruptionError(f"{title} was interrupted ({status.detail.splitlines()[0]}).")
    if status.phase == "out_of_memory":
        raise PipelineError(
            f"{title} ran out of memory. Raise compute.launcher.memory_per_node.\n{status.detail}"
        )
    for number, node in nodes.items():
        if not node.ending:
            raise InterruptionError(f"{name(number, node)} of {title} was lost.")
    if absent := [number for number in range(job.placement.nodes) if number not in nodes]:
        raise PipelineError(f"{title} ended before node {absent[0]} had reached the store: {status.detail}")
    for number, node in nodes.items():
        if node.ending and node.ending.signalled:
            raise InterruptionError(f"{name(number, node)} of {title} was told to stop.")
        if node.ending and node.ending.abandoned:
            raise InterruptionError(f"{name(number, node)} of {title} lost contact with the launcher.")


def _raise_rank_fault(job: Job, results: Results, nodes: Mapping[int, Node]) -> None:
    """Finds the rank at fault by the kind of its failure. Times do not help: the nodes' clocks differ."""
    for rank in results.silent(job.placement.ranks):
        for node in nodes.values():
            signal = signal_of(rank, node.output)
            # NCCL aborts a rank whose time is up.
            if signal not in (None, "SIGTERM") and not (signal == "SIGABRT" and _NCCL_TIMEOUT in node.output):
                raise PipelineError(silent_end(rank, signal, node.output))
    for rank, failure in results.in_order():
        if failure.kind == "unexpected" and not _NO_CONTACT.search(failure.message):
            raise PipelineError(f"Rank {rank} failed:\n{failure.message}")
    for number, node in nodes.items():
        if found := _NO_CONTACT.search(node.output):
            raise PipelineError(
                f"{name(number, node)} has no contact with the other nodes, or waited for them longer than "
                f"compute.timeout ({job.project.compute.timeout:g} s). Check the network between them, "
                f"and run again to go on.\n{found[0].strip()[:400]}"
            )
