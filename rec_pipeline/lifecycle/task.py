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
from rec_pipeline.storage.champion import Promotion
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.training.spec import ModelSpec

Graphs = Mapping[str, Artifact]
"""The `item_embeddings` of the project's graph models, by name."""
ListInputs = Mapping[str, str | None]
"""Versions by role. `None` stands for an input that the lists must not have."""


@dataclass(frozen=True)
class Tested:
    """The inputs of an evaluation."""

    dataset: Artifact
    checkpoint: Artifact
    embeddings: Artifact
    blend: Artifact | None = None
    sources: Artifact | None = None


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
        """The task of a checkpoint, a refit or a bundle, which can differ from the project's."""
        return self.tasks[task_of(weights.settings).name]

    def with_project(self, project: Project) -> Self:
        return replace(self, project=project)


class Task(Protocol):
    """The interface between shared code and a task, in the order of the asset graph."""

    traits: ClassVar[TaskTraits]
    spec: ClassVar[type[ModelSpec]]

    def worker(self) -> TaskWorker:
        """The code that the task's ranks run. It needs torch, so it is imported on demand, like `server`."""

    def server(self) -> TaskServer[Any]: ...

    def propose(self, project: Project) -> Project:
        """For `init`: the project, with unset settings filled in from its files."""
        return project

    def reader(self, project: Project) -> Reader: ...

    def check_inputs(self, project: Project) -> None:
        """Checks the files that only later steps read, so that a bad one fails before training."""

    def dataset_recipe(self, events: Events, as_of: date, project: Project) -> Recipe: ...

    def build_dataset(self, store: Store, events: Events, as_of: date, project: Project) -> Artifact:
        """Builds the dataset, with the shards `train`, `validation` and `test`, and `DatasetFacts`."""

    def describe(self, dataset: Artifact) -> str:
        """The dataset's size in a few words."""

    def features(self, pipeline: Pipeline, graphs: Graphs) -> Artifact | None:
        """The `item_features`, if the model reads any."""
        return None

    def model_spec(self, project: Project, dataset: Artifact, features: Artifact | None) -> ModelSpec: ...

    def tables(self, project: Project, dataset: Artifact | None, named: Collection[str]) -> list[TableSpec]:
        """The model's tables. Sizes that need a missing dataset are 0. `named` are the user's names."""

    def protocol(self, project: Project, dataset: Artifact) -> dict[str, Any]:
        """The settings outside `model` and `train` that validation follows."""
        return {}

    def hashed_events(self, earlier: Artifact, later: Artifact) -> tuple[HashedEvents, HashedEvents]:
        """The events of two datasets, hashed so that equal events have equal hashes."""

    def trained_targets(self, earlier: Artifact, later: Artifact, part: str) -> np.ndarray | None:
        """Marks the targets in `later`'s `part` that `earlier` trained on. `None` if dates decide that."""
        return None

    def write_increment(self, draft: Draft, store: Store, recipe: Recipe, through: date) -> Facts:
        """Writes the training data for a warm start from a parent that was trained `through` that day."""

    def complete_weights(self, draft: Draft, training: Artifact, features: Artifact | None) -> None:
        """Adds the original ids of the tables' rows, and other static inputs, to a checkpoint."""

    def embed(self, pipeline: Pipeline, recipe: Recipe, weights: Artifact) -> Artifact:
        """The `item_embeddings`, with `EmbeddingFacts`."""

    def evaluation_recipe(
        self, pipeline: Pipeline, recipe: Recipe, tested: Tested, promoted: Promotion | None
    ) -> Recipe:
        """Adds what is tested with the weights: by the project's settings, or as they were `promoted`."""
        return recipe

    def summarize(self, draft: Draft, results: pa.Table, tested: Tested, project: Project) -> EvaluationFacts:
        """Computes the metrics from the ranks' results, which have one row for each test target."""

    def checks(self, evaluation: Artifact, gate: GateSettings) -> Iterator[Check]:
        """The gate's checks that do not involve the champion."""

    def scores(self, evaluation: Artifact, metric: str) -> dict[str, float]:
        """The metric's value for the `model` and for each baseline."""

    def compare(
        self, ours: Artifact, theirs: Artifact, unseen: Unseen, gate: GateSettings
    ) -> Comparison | None:
        """Compares two evaluations of one dataset, on its `unseen` targets."""

    def report(self, subject: Subject) -> str:
        """The HTML page."""

    def bundle_recipe(self, recipe: Recipe, project: Project, evaluation: Artifact) -> Recipe:
        """Adds what a bundle holds besides the weights and their spec."""

    def write_bundle(
        self, pipeline: Pipeline, draft: Draft, recipe: Recipe, weights: Artifact
    ) -> BundleFacts: ...

    def list_inputs(self, pipeline: Pipeline, bundle: Artifact, tonight: Artifact | None) -> ListInputs:
        """Inputs of `recommendations` that do not wait for a new champion, such as `tonight`'s dataset."""
        return {}

    def recommend(self, pipeline: Pipeline, bundle: Artifact, rules: Rules, inputs: ListInputs) -> Artifact:
        """The `recommendations`."""

    def user_columns(self, store: Store, project: Project) -> UserColumns:
        """Where this task's artifacts in the store hold user ids, whichever task the project has now."""
