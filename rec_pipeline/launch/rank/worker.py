"""The interface between a rank and a task. Each task's module `worker` implements it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import pyarrow as pa

from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact

if TYPE_CHECKING:
    import torch
    from lightning_fabric import Fabric

    from rec_pipeline.training.task import Trainable

Program = Callable[[Job, Rank], Answer]
"""Does one rank's share of a job."""


class Part(NamedTuple):
    """Some of the lists."""

    tables: Mapping[str, pa.Table]
    """By folder: the main lists have `""`, and others one like `_buy_again/`."""
    counts: Mapping[str, int]
    """Their sums over the parts become facts."""


def part_name(folder: str, number: int) -> str:
    return f"{folder}part-{number:05d}.parquet"


class TaskWorker(Protocol):
    PROGRAMS: Mapping[str, Program]
    """The programs for artifacts that only this task makes, by kind."""

    def trainable(
        self, job: Job, training: Artifact, validation: Shards, fabric: "Fabric"
    ) -> "Trainable": ...

    def tester(
        self, job: Job, device: "torch.device", test: Shards, groups: Sequence[RowGroup]
    ) -> Callable[[pa.Table], pa.Table]:
        """A function from the rows of one of the test's `groups` to their results."""

    def lists(self, job: Job, rank: Rank, rules: Rules) -> tuple[int, Callable[[int], Part]]:
        """How many parts the lists have, at least one, and a function that makes the part of a number."""
