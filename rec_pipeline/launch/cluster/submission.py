"""The interface to a cluster's scheduler."""

from dataclasses import dataclass
from typing import Literal, Protocol

from rec_pipeline.config.launchers import ClusterLauncher
from rec_pipeline.config.placement import Placement
from rec_pipeline.errors import PipelineError

SECONDS_TO_REPORT = 20
"""The time that nodes get, beyond `compute.stop_grace`, to report how they ended."""


class InterruptionError(PipelineError):
    """The cluster took a job's machines away. Submitted again, it goes on from what it had saved."""


@dataclass(frozen=True)
class Status:
    phase: Literal["active", "retrying", "stuck", "ended", "interrupted", "cancelled", "out_of_memory"]
    """`active` includes waiting and winding down. `retrying`: a node failed to start, and the cluster tries
    again. A `stuck` job will never start. All others have ended."""
    detail: str = ""
    """The scheduler's own description."""

    @property
    def has_ended(self) -> bool:
        return self.phase not in ("active", "retrying", "stuck")


class Submission(Protocol):
    """One request for all of a job's nodes. Each method raises `PipelineError` if the scheduler fails."""

    title: str
    """Such as `Slurm job 17`."""

    def submit(self, channel_uri: str) -> None:
        """Runs `node_command` once on each node. If one node fails, the others get SIGTERM.

        Safe to retry: if a failed call had been accepted after all, that job is adopted.
        """

    def status(self) -> Status: ...

    def withdraw(self) -> None:
        """Cancels the job and removes its objects, even if `submit` failed halfway."""


def node_command(python: str, index_variable: str, channel_uri: str) -> list[str]:
    """The command of a node. The scheduler puts the node's number in the variable `index_variable`."""
    return [python, "-P", "-m", "rec_pipeline.worker.node", index_variable, channel_uri]


def cores_per_node(settings: ClusterLauncher, placement: Placement) -> int:
    return settings.cpus_per_node or placement.threads * placement.ranks_per_node
