"""A recommender's share of the steps."""

import logging
from collections.abc import Collection, Iterator
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from rec_pipeline.config.model import RetrieverSettings
from rec_pipeline.config.operations import GateSettings
from rec_pipeline.config.outputs import ALL_SOURCES
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.data.catalogue import catalogue_digest, read_catalogue, read_titles
from rec_pipeline.data.changes import HashedEvents
from rec_pipeline.data.events import Events
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.data.id_list import excluded_users
from rec_pipeline.data.id_matching import with_matching_item_column
from rec_pipeline.data.reader import EVENT_USERS, Reader
from rec_pipeline.data.users import UserColumns
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.evaluation.gate import Check, Comparison, Unseen
from rec_pipeline.evaluation.metrics import RANKS
from rec_pipeline.launch.rank.worker import TaskWorker
from rec_pipeline.lifecycle.task import Graphs, ListInputs, Pipeline, Task, Tested
from rec_pipeline.reporting.subject import Subject
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.serving.reloading import TaskServer
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.champion import Promotion
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tables.stored import ITEM_TABLE, ids_name, trained_items
from rec_pipeline.tasks.recommend.bundle_step import write_bundle
from rec_pipeline.tasks.recommend.dataset.build import build_dataset, dataset_recipe
from rec_pipeline.tasks.recommend.dataset.changes import sequence_events, trained_targets
from rec_pipeline.tasks.recommend.dataset.increment import Learned, write_increment
from rec_pipeline.tasks.recommend.embeddings_step import item_vectors
from rec_pipeline.tasks.recommend.evaluation_step import policy_recipe, summarize
from rec_pipeline.tasks.recommend.facts import (
    RecommenderEvaluationFacts,
    SequenceDatasetFacts,
)
from rec_pipeline.tasks.recommend.features.step import catalogue_features
from rec_pipeline.tasks.recommend.filters import ItemFilters, offered_by
from rec_pipeline.tasks.recommend.gate import check_alone, compare, scores
from rec_pipeline.tasks.recommend.item_columns import digest_of, read_item_columns
from rec_pipeline.tasks.recommend.lists_step import list_inputs, write_lists
from rec_pipeline.tasks.recommend.report import render_report
from rec_pipeline.tasks.recommend.results import Ranks
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec, item_tables
from rec_pipeline.tasks.recommend.sources.registry import plugin_versions
from rec_pipeline.tasks.recommend.sources.terms import read_terms

log = logging.getLogger(__name__)


class RecommendTask(Task):
    traits, spec = RETRIEVAL, NetworkSpec

    def worker(self) -> TaskWorker:
        from rec_pipeline.tasks.recommend import worker

        return worker

    def server(self) -> TaskServer[Any]:
        from rec_pipeline.tasks.recommend import routes

        return routes

    def reader(self, project: Project) -> Reader:
        return Reader(with_matching_item_column(project.data))

    def check_inputs(self, project: Project) -> None:
        Rules.read(project)
        plugin_versions({*(project.recommend.sources or ())} - {ALL_SOURCES})
        for warning in read_catalogue(project.data).warnings:
            log.warning(warning)
        if project.recommend.filters or project.recommend.diversity:
            ids = read_titles(project.data)["item_id"].combine_chunks()
            offered_by(project.recommend, ItemFilters(read_item_columns(project), ids))
        if project.data.items and project.has_counts:
            read_terms(project.data, project.features)

    def dataset_recipe(self, events: Events, as_of: date, project: Project) -> Recipe:
        return dataset_recipe(
            events, as_of, excluded_users(project.data), project.data, project.split, project.recommend
        )

    def build_dataset(self, store: Store, events: Events, as_of: date, project: Project) -> Artifact:
        return build_dataset(store, events, as_of, project.data, project.split, project.recommend)

    def describe(self, dataset: Artifact) -> str:
        facts = DatasetFacts.of(dataset)
        return f"{facts.events:,} events of {facts.users:,} users on {facts.items:,} items"

    def features(self, pipeline: Pipeline, graphs: Graphs) -> Artifact | None:
        return catalogue_features(pipeline, graphs) if _model(pipeline.project).reads_features else None

    def model_spec(self, project: Project, dataset: Artifact, features: Artifact | None) -> NetworkSpec:
        period = bool(SequenceDatasetFacts.of(dataset).periods) and project.recommend.network == "period"
        return NetworkSpec.from_settings(_model(project), features, period)

    def protocol(self, project: Project, dataset: Artifact) -> dict[str, Any]:
        timed = {"request_time": project.evaluation.request_time} if _model(project).reads_times else {}
        return {
            "filter_seen": SequenceDatasetFacts.of(dataset).filters_seen(project.recommend.filter_seen)
        } | timed

    def hashed_events(self, earlier: Artifact, later: Artifact) -> tuple[HashedEvents, HashedEvents]:
        return sequence_events(earlier, later)

    def trained_targets(self, earlier: Artifact, later: Artifact, part: str) -> np.ndarray | None:
        """Under `leave_one_out`, a late event can turn a trained one into a target."""
        splits = {dataset.settings["split"]["kind"] for dataset in (earlier, later)}
        return trained_targets(earlier, later, part) if splits == {"leave_one_out"} else None

    def write_increment(self, draft: Draft, store: Store, recipe: Recipe, through: date) -> Facts:
        parent = store.open("checkpoint", recipe.inputs["parent"])
        theirs, ours = (
            store.open("dataset", own.inputs["dataset"]) for own in (parent.manifest.recipe, recipe)
        )
        return write_increment(
            draft, ours, learned=Learned(through, trained_items(parent), theirs), **recipe.settings
        )

    def complete_weights(self, draft: Draft, training: Artifact, features: Artifact | None) -> None:
        items = read_parquet(training, "items.parquet", ["item_id", "train_events"])
        ids = pa.table({"item_id": items["item_id"], "trained": items["train_events"].to_numpy() > 0})
        write_parquet(draft, ids_name(ITEM_TABLE), ids)

    def tables(self, project: Project, dataset: Artifact | None, named: Collection[str]) -> list[TableSpec]:
        return item_tables(NetworkSpec(model=project.model), DatasetFacts.of(dataset).items if dataset else 0)

    def embed(self, pipeline: Pipeline, recipe: Recipe, weights: Artifact) -> Artifact:
        return item_vectors(pipeline, recipe, weights)

    def evaluation_recipe(
        self, pipeline: Pipeline, recipe: Recipe, tested: Tested, promoted: Promotion | None
    ) -> Recipe:
        return policy_recipe(pipeline, recipe, tested, promoted)

    def summarize(self, draft: Draft, results: pa.Table, tested: Tested, project: Project) -> EvaluationFacts:
        return summarize(draft, results, tested, project.evaluation)

    def checks(self, evaluation: Artifact, gate: GateSettings) -> Iterator[Check]:
        return check_alone(
            RecommenderEvaluationFacts.of(evaluation), Ranks(read_parquet(evaluation, RANKS)), gate
        )

    def scores(self, evaluation: Artifact, metric: str) -> dict[str, float]:
        return scores(Ranks(read_parquet(evaluation, RANKS)), metric)

    def compare(
        self, ours: Artifact, theirs: Artifact, unseen: Unseen, gate: GateSettings
    ) -> Comparison | None:
        return compare(ours, theirs, unseen, gate)

    def report(self, subject: Subject) -> str:
        return render_report(subject)

    def bundle_recipe(self, recipe: Recipe, project: Project, evaluation: Artifact) -> Recipe:
        judged = {
            role: evaluation.inputs[role]
            for role in ("sources", "blend", "ranker", "scoring")
            if role in evaluation.inputs
        }
        inputs = judged | {"catalogue": catalogue_digest(project.data)}
        inputs |= {"columns": digest} if (digest := digest_of(read_item_columns(project))) else {}
        return recipe.with_more(inputs, {"filter_seen": evaluation.settings["filter_seen"]})

    def write_bundle(
        self, pipeline: Pipeline, draft: Draft, recipe: Recipe, weights: Artifact
    ) -> BundleFacts:
        return write_bundle(pipeline, draft, recipe, weights)

    def list_inputs(self, pipeline: Pipeline, bundle: Artifact, tonight: Artifact | None) -> ListInputs:
        return list_inputs(pipeline, bundle, tonight)

    def recommend(self, pipeline: Pipeline, bundle: Artifact, rules: Rules, inputs: ListInputs) -> Artifact:
        return write_lists(pipeline, bundle, rules, inputs)

    def user_columns(self, store: Store, project: Project) -> UserColumns:
        return EVENT_USERS


def _model(project: Project) -> RetrieverSettings:
    assert isinstance(project.model, RetrieverSettings)
    return project.model
