"""What a launcher asks of a cluster's scheduler."""

from dataclasses import dataclass
from typing import Literal, Protocol

from rec_pipeline.config.launchers import ClusterLauncher
from rec_pipeline.config.placement import Placement
from rec_pipeline.errors import PipelineError

SECONDS_TO_REPORT = 20
"""What the nodes get, beyond `compute.stop_grace`, to say how they ended."""


class InterruptionError(PipelineError):
    """The cluster took a job's machines away. Submitted again, it goes on from what it had saved."""


@dataclass(frozen=True)
class Status:
    phase: Literal["active", "retrying", "stuck", "ended", "interrupted", "cancelled", "out_of_memory"]
    """`active` includes waiting and winding down. `retrying`: a node failed to start, and the cluster tries
    again. A `stuck` job will never start. All others have ended."""
    detail: str = ""
    """In the scheduler's words."""

    @property
    def has_ended(self) -> bool:
        return self.phase not in ("active", "retrying", "stuck")


class Submission(Protocol):
    """One request for all of a job's nodes. Each method raises `PipelineError` if the scheduler fails."""

    title: str
    """Such as `Slurm job 17`."""

    def submit(self, mailbox: str) -> None:
        """Has each node run `node_command`, once. If one ends in failure, the others get SIGTERM.

        After a failure it can be called again, and takes up a job that was accepted all the same.
        """

    def status(self) -> Status: ...

    def withdraw(self) -> None:
        """Stops what still runs and removes what is left, however far `submit` came."""


def node_command(python: str, index_variable: str, mailbox: str) -> list[str]:
    """`index_variable` is the one in which the scheduler gives a node its number."""
    return [python, "-P", "-m", "rec_pipeline.worker.node", index_variable, mailbox]


def cores_per_node(settings: ClusterLauncher, placement: Placement) -> int:
    return settings.cpus_per_node or placement.threads * placement.ranks_per_node
