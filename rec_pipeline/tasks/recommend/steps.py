"""Retrieval's share of the steps."""

import logging
from collections.abc import Collection, Iterator
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load, save

from rec_pipeline.config.model import RetrieverSettings
from rec_pipeline.config.operations import GateSettings
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.data.catalogue import catalogue_digest, read_catalogue, read_titles
from rec_pipeline.data.changes import HashedEvents
from rec_pipeline.data.events import Events
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.data.id_list import excluded_users
from rec_pipeline.data.reader import EVENT_USERS, Reader
from rec_pipeline.data.users import UserColumns
from rec_pipeline.evaluation.facts import EvaluationFacts, RankEvaluationFacts
from rec_pipeline.evaluation.gate import Check, Comparison, Unseen
from rec_pipeline.evaluation.metrics import RANKS, per_user, ranks_of
from rec_pipeline.launch.rank.worker import TaskWorker
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.recommendations import produce_lists
from rec_pipeline.lifecycle.task import Graphs, Pipeline, Task, Tested
from rec_pipeline.reporting.subject import Subject
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.serving.reloading import TaskServer
from rec_pipeline.serving.rules import Rules, reranking_bundle
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts
from rec_pipeline.storage.parquet import from_bytes, read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tables.stored import DENSE, EMBEDDINGS, ITEM_TABLE, ids_name, trained_items
from rec_pipeline.tasks.recommend import results as result
from rec_pipeline.tasks.recommend.bundled_items import bundled_items
from rec_pipeline.tasks.recommend.dataset.build import build_dataset, dataset_recipe
from rec_pipeline.tasks.recommend.dataset.changes import sequence_events, trained_targets
from rec_pipeline.tasks.recommend.dataset.increment import Learned, write_increment
from rec_pipeline.tasks.recommend.embeddings_step import item_vectors
from rec_pipeline.tasks.recommend.facts import RecommenderBundleFacts
from rec_pipeline.tasks.recommend.features.step import catalogue_features
from rec_pipeline.tasks.recommend.gate import check_alone, compare
from rec_pipeline.tasks.recommend.report import render_report
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec, item_tables

log = logging.getLogger(__name__)

QUERY_ENCODER = "query_encoder.onnx"


class RecommendTask(Task):
    traits, spec = RETRIEVAL, NetworkSpec

    def worker(self) -> TaskWorker:
        from rec_pipeline.tasks.recommend import worker

        return worker

    def server(self) -> TaskServer[Any]:
        from rec_pipeline.tasks.recommend import routes

        return routes

    def reader(self, project: Project) -> Reader:
        return Reader(project.data)

    def check_inputs(self, project: Project) -> None:
        Rules.read(project)
        for warning in read_catalogue(project.data).warnings:
            log.warning(warning)

    def dataset_recipe(self, events: Events, as_of: date, project: Project) -> Recipe:
        return dataset_recipe(events, as_of, excluded_users(project.data), project.data, project.split)

    def build_dataset(self, store: Store, events: Events, as_of: date, project: Project) -> Artifact:
        return build_dataset(store, events, as_of, project.data, project.split)

    def describe(self, dataset: Artifact) -> str:
        facts = DatasetFacts.of(dataset)
        return f"{facts.events:,} events of {facts.users:,} users on {facts.items:,} items"

    def features(self, pipeline: Pipeline, graphs: Graphs) -> Artifact | None:
        return catalogue_features(pipeline, graphs) if _model(pipeline.project).reads_features else None

    def model_spec(self, project: Project, dataset: Artifact, features: Artifact | None) -> NetworkSpec:
        return NetworkSpec.from_settings(_model(project), features)

    def protocol(self, project: Project) -> dict[str, Any]:
        timed = {"request_time": project.evaluation.request_time} if _model(project).reads_times else {}
        return {"filter_seen": project.recommend.filter_seen} | timed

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

    def summarize(self, draft: Draft, results: pa.Table, tested: Tested, project: Project) -> EvaluationFacts:
        users, items = (read_parquet(tested.dataset, f"{side}.parquet") for side in ("users", "items"))
        known = read_parquet(tested.embeddings, EMBEDDINGS, ["item_id"])["item_id"]
        ranks = result.readable_ranks(results, users, items, known, trained_items(tested.checkpoint))
        write_parquet(draft, RANKS, ranks)
        facts = result.summarize(results, ranks, items, known, project.evaluation)
        if NetworkSpec.of(tested.checkpoint.settings).model.reads_times:
            facts.request_time = project.evaluation.request_time
            facts.metrics_by_request_time = result.by_request_time(results, project.evaluation)
        return facts

    def checks(self, evaluation: Artifact, gate: GateSettings) -> Iterator[Check]:
        return check_alone(RankEvaluationFacts.of(evaluation), read_parquet(evaluation, RANKS), gate)

    def scores(self, evaluation: Artifact, metric: str) -> dict[str, float]:
        ranks = read_parquet(evaluation, RANKS)
        return {
            name: per_user(metric, ranks_of(ranks, own)).mean() for name, own in result.RANK_COLUMNS.items()
        }

    def compare(
        self, ours: Artifact, theirs: Artifact, unseen: Unseen, gate: GateSettings
    ) -> Comparison | None:
        tables = [read_parquet(evaluation, RANKS) for evaluation in (ours, theirs)]
        rows = unseen(tables[0]["target_time"])
        return compare(ranks_of(tables[0])[rows], ranks_of(tables[1])[rows], gate)

    def report(self, subject: Subject) -> str:
        return render_report(subject)

    def bundle_recipe(self, recipe: Recipe, project: Project, evaluation: Artifact) -> Recipe:
        inputs = recipe.inputs | {"catalogue": catalogue_digest(project.data)}
        settings = recipe.settings | {"filter_seen": evaluation.settings["filter_seen"]}
        return recipe.model_copy(update={"inputs": inputs, "settings": settings})

    def write_bundle(
        self, pipeline: Pipeline, draft: Draft, recipe: Recipe, weights: Artifact
    ) -> BundleFacts:
        from rec_pipeline.tasks.recommend.sources.network.onnx import (
            export_query_encoder,  # Brings torch with it.
        )

        # The item encoder has done its work once the vectors exist.
        dense = save(
            {name: own for name, own in load(weights.read(DENSE)).items() if not name.startswith("items.")}
        )
        draft.write(DENSE, dense)
        draft.write(EMBEDDINGS, vectors := embed_items(pipeline, weights).read(EMBEDDINGS))
        with files.scratch_folder(near=draft.uri) as folder:
            error = export_query_encoder(NetworkSpec.of(recipe.settings), dense, folder / QUERY_ENCODER)
            draft.add_all(folder)
        known = from_bytes(vectors, ["item_id"])["item_id"]
        dataset = pipeline.store.open("dataset", recipe.inputs["dataset"])
        items = bundled_items(dataset, known, read_titles(pipeline.project.data))
        write_parquet(draft, "items.parquet", items)
        titled = len(items) - items["title"].null_count
        return RecommenderBundleFacts.made_from(
            dataset, weights, items=len(known), titled_items=titled, onnx_largest_error=error
        )

    def recommend(self, pipeline: Pipeline, bundle: Artifact, rules: Rules) -> Artifact:
        project = pipeline.project
        inputs, rerank = self.outside_inputs(project), project.recommend.rerank
        if rerank and not inputs["ranker"]:
            log.warning("The model %s has no champion yet, so the lists are not re-ranked.", rerank.model)
        settings = project.recommend.model_dump(mode="json", include={"k", "rerank"}, exclude_none=True)
        return produce_lists(
            pipeline, bundle, rules, settings, inputs, lambda _: {"reranked_by": inputs["ranker"]}
        )

    def user_columns(self, store: Store, project: Project) -> UserColumns:
        return EVENT_USERS

    def outside_inputs(self, project: Project) -> dict[str, str | None]:
        ranker = reranking_bundle(project)
        return {"ranker": ranker.version if ranker else None}


def _model(project: Project) -> RetrieverSettings:
    assert isinstance(project.model, RetrieverSettings)
    return project.model
