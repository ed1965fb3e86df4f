"""The base class of the ranking and graph tasks, whose datasets are rows and not histories."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rec_pipeline.config.project import Project
from rec_pipeline.data.changes import HashedEvents
from rec_pipeline.data.events import Events
from rec_pipeline.data.id_list import excluded_users
from rec_pipeline.data.records.dataset import FeatureStats, record_events, write_records
from rec_pipeline.data.records.increment import write_record_increment
from rec_pipeline.data.sequences import end_of
from rec_pipeline.data.users import UserColumns, UserSet
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.task import Task
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts
from rec_pipeline.storage.store import Store

STATS_FILES = ("ids/", "features/")
"""The folders that `FeatureStats` writes."""

_CODE_VERSION = 1


class RecordTask(Task, ABC):
    @abstractmethod
    def stats(self, project: Project) -> FeatureStats: ...

    @abstractmethod
    def stats_settings(self, project: Project) -> dict[str, Any]:
        """The settings that the feature statistics depend on."""

    @abstractmethod
    def stats_after(self, parent: Artifact, dataset: Artifact) -> FeatureStats:
        """The feature statistics for a warm start from `parent`."""

    def unknown_to(self, parent: Artifact) -> Callable[[pa.Table], np.ndarray]:
        """A function that marks old rows which the parent has not seen, such as those that arrived late."""
        return lambda rows: np.zeros(len(rows), bool)

    def dataset_recipe(self, events: Events, as_of: date, project: Project) -> Recipe:
        return Recipe(
            kind="dataset",
            code_version=_CODE_VERSION,
            inputs={
                "events": events.digest(events.cutoff(as_of)),
                "excluded_users": events.erasures.exclusion_digest(excluded_users(project.data)),
            },
            settings={
                "task": self.traits.name,
                "data": {"lookback_days": project.data.lookback_days},
                "split": project.split.model_dump(mode="json"),
                **self.stats_settings(project),
            },
        )

    def build_dataset(self, store: Store, events: Events, as_of: date, project: Project) -> Artifact:
        def make(draft: Draft) -> Facts:
            excluded, columns = UserSet.of(excluded_users(project.data)), self.reader(project).user_columns
            if excluded and columns == UserColumns():
                raise InputError("data.exclude_users needs impressions.user_column.")
            is_excluded, stats = partial(columns.rows_of, excluded), self.stats(project)
            return write_records(
                draft, events, events.cutoff(as_of), project.data, project.split, stats, is_excluded
            )

        return store.produce(self.dataset_recipe(events, as_of, project), make)

    def hashed_events(self, earlier: Artifact, later: Artifact) -> tuple[HashedEvents, HashedEvents]:
        return record_events(earlier, later)

    def write_increment(self, draft: Draft, store: Store, recipe: Recipe, through: date) -> Facts:
        dataset = store.open("dataset", recipe.inputs["dataset"])
        parent = store.open("checkpoint", recipe.inputs["parent"])
        unknown = self.unknown_to(parent)

        def is_new(rows: pa.Table) -> np.ndarray:
            return (rows["time"].to_numpy() >= end_of(through)) | unknown(rows)

        return write_record_increment(
            draft, dataset, self.stats_after(parent, dataset), is_new, **recipe.settings
        )

    def complete_weights(self, draft: Draft, training: Artifact, features: Artifact | None) -> None:
        for source in filter(None, (training, features)):
            draft.copy(source, STATS_FILES)
