"""The contract of a task, and the `Pipeline` that hands one to each step. Nothing here imports torch."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa

from rec_pipeline.config.model import task_of
from rec_pipeline.config.operations import GateSettings
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import TaskTraits
from rec_pipeline.data.changes import HashedEvents
from rec_pipeline.data.events import Events
from rec_pipeline.data.reader import Reader
from rec_pipeline.data.users import UserColumns
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.evaluation.gate import Check, Comparison, Unseen
from rec_pipeline.launch.job import Launch
from rec_pipeline.launch.rank.worker import TaskWorker
from rec_pipeline.reporting.subject import Subject
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.serving.reloading import TaskServer
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.training.spec import ModelSpec

Graphs = Mapping[str, Artifact]
"""The `item_embeddings` of the project's graph models, by name."""


@dataclass(frozen=True)
class Tested:
    """The inputs of an evaluation."""

    dataset: Artifact
    checkpoint: Artifact
    embeddings: Artifact


@dataclass(frozen=True)
class Pipeline:
    """What every step works with: one model's settings and store, a way to start ranks, and the tasks."""

    project: Project
    store: Store
    launch: Launch
    tasks: Mapping[str, "Task"]

    @property
    def task(self) -> "Task":
        return self.tasks[self.project.task.name]

    def task_of(self, weights: Artifact) -> "Task":
        """Of a checkpoint, a catch-up or a bundle, whatever the project is set to now."""
        return self.tasks[task_of(weights.settings).name]

    def with_project(self, project: Project) -> Self:
        return replace(self, project=project)


class Task(Protocol):
    """All that shared code asks of a task, in the order of the asset graph."""

    traits: ClassVar[TaskTraits]
    spec: ClassVar[type[ModelSpec]]

    def worker(self) -> TaskWorker:
        """What its ranks run. Like the next, it is imported on demand, since it needs torch."""

    def server(self) -> TaskServer[Any]: ...

    def propose(self, project: Project) -> Project:
        """For `init`: with the settings that the files call for, where the project has none."""
        return project

    def reader(self, project: Project) -> Reader: ...

    def check_inputs(self, project: Project) -> None:
        """Of the files that only later steps read, so that a bad one costs no training."""

    def dataset_recipe(self, events: Events, as_of: date, project: Project) -> Recipe: ...

    def build_dataset(self, store: Store, events: Events, as_of: date, project: Project) -> Artifact:
        """It has the shards `train`, `validation` and `test`, and `DatasetFacts`."""

    def describe(self, dataset: Artifact) -> str:
        """Its size in a few words."""

    def features(self, pipeline: Pipeline, graphs: Graphs) -> Artifact | None:
        """The `item_features`, if the model reads any."""
        return None

    def model_spec(self, project: Project, dataset: Artifact, features: Artifact | None) -> ModelSpec: ...

    def tables(self, project: Project, dataset: Artifact | None, named: Collection[str]) -> list[TableSpec]:
        """For `plan`. A size that needs the missing dataset is 0. The user has `named` these tables."""

    def protocol(self, project: Project) -> dict[str, Any]:
        """The settings outside `model` and `train` that validation follows."""
        return {}

    def hashed_events(self, earlier: Artifact, later: Artifact) -> tuple[HashedEvents, HashedEvents]:
        """Of two datasets, so that equal events have equal hashes."""

    def trained_targets(self, earlier: Artifact, later: Artifact, part: str) -> np.ndarray | None:
        """Marks the targets of a held-out part that are training events in `earlier`, unless dates tell."""
        return None

    def write_increment(self, draft: Draft, store: Store, recipe: Recipe, through: date) -> Facts:
        """What is new to a parent that has been trained `through` that day."""

    def complete_weights(self, draft: Draft, training: Artifact, features: Artifact | None) -> None:
        """Adds to a checkpoint what its tables' rows stand for."""

    def embed(self, pipeline: Pipeline, recipe: Recipe, weights: Artifact) -> Artifact:
        """The `item_embeddings`, with `EmbeddingFacts`."""

    def summarize(self, draft: Draft, results: pa.Table, tested: Tested, project: Project) -> EvaluationFacts:
        """From the ranks' results, one row for each test target."""

    def checks(self, evaluation: Artifact, gate: GateSettings) -> Iterator[Check]:
        """All that does not involve the champion."""

    def scores(self, evaluation: Artifact, metric: str) -> dict[str, float]:
        """Of the `model` and each baseline."""

    def compare(
        self, ours: Artifact, theirs: Artifact, unseen: Unseen, gate: GateSettings
    ) -> Comparison | None:
        """Two evaluations on one dataset, on its `unseen` targets."""

    def report(self, subject: Subject) -> str:
        """The HTML page."""

    def bundle_recipe(self, recipe: Recipe, project: Project, evaluation: Artifact) -> Recipe:
        """Adds what a bundle holds besides the weights and their spec."""

    def write_bundle(
        self, pipeline: Pipeline, draft: Draft, recipe: Recipe, weights: Artifact
    ) -> BundleFacts: ...

    def recommend(self, pipeline: Pipeline, bundle: Artifact, rules: Rules) -> Artifact:
        """The `recommendations`."""

    def user_columns(self, store: Store, project: Project) -> UserColumns:
        """Where this task's artifacts in the store hold user ids, whichever task the project has now."""

    def outside_inputs(self, project: Project) -> dict[str, str | None]:
        """Inputs of `recommendations` that must take effect without waiting for a new champion."""
        return {}
