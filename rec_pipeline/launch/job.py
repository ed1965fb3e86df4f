"""The job that a step gives its ranks, and each rank's answer. Both are JSON files in the job's folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from rec_pipeline.config.model import task_of
from rec_pipeline.config.placement import Placement
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import TaskTraits
from rec_pipeline.errors import DivergedError, InputError, PipelineError, StoppedError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Checksum, Recipe
from rec_pipeline.storage.store import Store

JOB_FILE = "job.json"
FAILURE_KINDS = {
    "stopped": StoppedError,
    "input": InputError,
    "diverged": DivergedError,
    "explained": PipelineError,
}


class Job(BaseModel):
    recipe: Recipe
    """The recipe of the artifact to make. Its kind selects the program that the ranks run."""
    project: Project
    placement: Placement
    draft: str
    """The folder for the artifact's files."""

    def input(self, kind: str, role: str | None = None) -> Artifact:
        return Store(self.project.store).open(kind, self.recipe.inputs[role or kind])

    @property
    def task(self) -> TaskTraits:
        """The task of the weights that the job reads, or else the project's. The two can differ."""
        kinds = [kind for kind in ("bundle", "checkpoint", "refit") if kind in self.recipe.inputs]
        return task_of(self.input(kinds[0]).settings) if kinds else self.project.task

    @property
    def work(self) -> str:
        return work_folder(Store(self.project.store), self.recipe)


class Answer(BaseModel):
    files: dict[str, Checksum] = {}
    """What this rank added to the draft."""
    facts: dict[str, Any] = {}


class Failure(BaseModel):
    kind: Literal["input", "diverged", "explained", "unexpected", "stopped"]
    message: str
    time: float


Launch = Callable[[Job], list[Answer]]
"""Runs a job to its end, and returns the answers in the order of the ranks."""


def work_folder(store: Store, recipe: Recipe) -> str:
    """The folder that keeps unfinished work across failures. It is removed once the artifact exists."""
    return files.join(store.uri, "work", recipe.kind, recipe.version)


def answer_file(folder: Path, rank: int) -> Path:
    return folder / f"answer-{rank}.json"


def failure_file(folder: Path, rank: int) -> Path:
    return folder / f"failure-{rank}.json"


def group_result(work: str, group: int) -> str:
    return files.join(work, f"group-{group:06d}.parquet")
