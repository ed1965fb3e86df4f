"""What the steps ask of a task, in the order of the asset graph. Nothing here imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, ClassVar

import pyarrow as pa

from rec_pipeline.config.operations import GateSettings
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import Traits
from rec_pipeline.data.events import Events
from rec_pipeline.data.reader import Reader
from rec_pipeline.data.users import UserColumns
from rec_pipeline.evaluation.gate import Check, Comparison, Unseen
from rec_pipeline.serving.rules import Rules
from rec_pipeline.steps.job import Launch
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tasks.blueprint import BaseBlueprint

Facts = dict[str, Any]
Graphs = Mapping[str, Artifact]
"""The `item_embeddings` of the project's graph models, by name."""


@dataclass(frozen=True)
class Tested:
    """The inputs of an evaluation."""

    dataset: Artifact
    checkpoint: Artifact
    embeddings: Artifact


class TaskSteps(ABC):
    task: ClassVar[Traits]
    blueprint: ClassVar[type[BaseBlueprint]]

    def propose(self, project: Project) -> Project:
        """For `init`: with the settings that the files call for, where the project has none."""
        return project

    @abstractmethod
    def reader(self, project: Project) -> Reader: ...

    @abstractmethod
    def check_inputs(self, project: Project) -> None:
        """Of the files that only later steps read, so that a bad one costs no training."""

    @abstractmethod
    def dataset_recipe(self, events: Events, as_of: date, project: Project) -> Recipe: ...

    @abstractmethod
    def build_dataset(self, store: Store, events: Events, as_of: date, project: Project) -> Artifact:
        """It has the shards `train`, `validation` and `test`, and the facts `last_day` and `windows`."""

    @abstractmethod
    def describe(self, dataset: Artifact) -> str:
        """Its size in a few words."""

    def features(self, store: Store, project: Project, launch: Launch, graphs: Graphs) -> Artifact | None:
        """The `item_features`, if the model reads any."""
        return None

    @abstractmethod
    def draw(self, project: Project, dataset: Artifact, features: Artifact | None) -> BaseBlueprint: ...

    @abstractmethod
    def tables(self, project: Project, dataset: Artifact | None, named: Collection[str]) -> list[TableSpec]:
        """For `plan`. A size that needs the missing dataset is 0. The user has `named` these tables."""

    def protocol(self, project: Project) -> dict[str, Any]:
        """The settings outside `model` and `train` that validation follows."""
        return {}

    @abstractmethod
    def write_increment(self, draft: Draft, store: Store, recipe: Recipe, through: date) -> Facts:
        """What is new to a parent that has been trained `through` that day."""

    @abstractmethod
    def complete_weights(self, draft: Draft, training: Artifact, features: Artifact | None) -> None:
        """Adds to a checkpoint what its tables' rows stand for."""

    @abstractmethod
    def embed(
        self, store: Store, project: Project, recipe: Recipe, weights: Artifact, launch: Launch
    ) -> Artifact:
        """The `item_embeddings`, with the fact `items`."""

    @abstractmethod
    def summarize(self, draft: Draft, results: pa.Table, tested: Tested, project: Project) -> Facts:
        """From all that the ranks found to `metrics`, `baselines`, `intervals` and `slices`."""

    @abstractmethod
    def checks(self, evaluation: Artifact, gate: GateSettings) -> Iterator[Check]:
        """All that does not involve the champion."""

    @abstractmethod
    def scores(self, evaluation: Artifact, metric: str) -> dict[str, float]:
        """Of the `model` and each baseline."""

    @abstractmethod
    def compare(
        self, ours: Artifact, theirs: Artifact, unseen: Unseen, gate: GateSettings
    ) -> Comparison | None:
        """Two evaluations on one dataset, on its `unseen` targets."""

    @abstractmethod
    def bundle_recipe(self, recipe: Recipe, project: Project, evaluation: Artifact) -> Recipe:
        """Adds what a bundle holds besides the weights and their blueprint."""

    @abstractmethod
    def write_bundle(
        self, draft: Draft, store: Store, project: Project, recipe: Recipe, weights: Artifact, launch: Launch
    ) -> Facts: ...

    @abstractmethod
    def recommend(
        self, store: Store, project: Project, bundle: Artifact, launch: Launch, rules: Rules
    ) -> Artifact:
        """The `recommendations`."""

    @abstractmethod
    def user_columns(self, store: Store, project: Project) -> UserColumns:
        """Where this task's artifacts in the store hold user ids, whichever task the project has now."""

    def outside_inputs(self, project: Project) -> dict[str, str | None]:
        """Inputs of `recommendations` that must take effect without waiting for a new champion."""
        return {}
