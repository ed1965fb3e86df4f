"""Retrieval's share of the steps."""

import logging
from collections.abc import Collection, Iterator
from datetime import date
from typing import Any

import pyarrow as pa
from safetensors.numpy import load, save

from rec_pipeline.config.model import RetrieverSettings
from rec_pipeline.config.operations import GateSettings
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.data.catalogue import catalogue_digest, read_catalogue, read_titles
from rec_pipeline.data.dataset import build_dataset, dataset_recipe
from rec_pipeline.data.events import Events
from rec_pipeline.data.id_list import excluded_users
from rec_pipeline.data.increment import Learned, write_increment
from rec_pipeline.data.reader import EVENT_USERS, Reader
from rec_pipeline.data.users import UserColumns
from rec_pipeline.evaluation import results as result
from rec_pipeline.evaluation.gate import Check, Comparison, Unseen, check_alone, compare
from rec_pipeline.evaluation.metrics import per_user
from rec_pipeline.serving.bundled_items import bundled_items
from rec_pipeline.serving.rules import Rules, reranking_bundle
from rec_pipeline.steps.by_task.base import Facts, Graphs, TaskSteps, Tested
from rec_pipeline.steps.by_task.retrieval_features import catalogue_features
from rec_pipeline.steps.by_task.retrieval_vectors import item_vectors
from rec_pipeline.steps.item_embeddings import embed_items
from rec_pipeline.steps.job import Launch
from rec_pipeline.steps.recommendations import produce_lists
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import from_bytes, read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tables.stored import DENSE, EMBEDDINGS, ITEM_TABLE, ids_name, trained_items
from rec_pipeline.tasks.retrieval.blueprint import Blueprint, item_tables

log = logging.getLogger(__name__)

QUERY_ENCODER = "query_encoder.onnx"


class RetrievalSteps(TaskSteps):
    task, blueprint = RETRIEVAL, Blueprint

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
        return "{events:,} events of {users:,} users on {items:,} items".format(**dataset.facts)

    def features(self, store: Store, project: Project, launch: Launch, graphs: Graphs) -> Artifact | None:
        return catalogue_features(store, project, launch, graphs) if _model(project).reads_features else None

    def draw(self, project: Project, dataset: Artifact, features: Artifact | None) -> Blueprint:
        return Blueprint.draw(_model(project), features)

    def protocol(self, project: Project) -> dict[str, Any]:
        timed = {"request_time": project.evaluation.request_time} if _model(project).reads_times else {}
        return {"filter_seen": project.recommend.filter_seen} | timed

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
        return item_tables(Blueprint(model=project.model), dataset.facts["items"] if dataset else 0)

    def embed(
        self, store: Store, project: Project, recipe: Recipe, weights: Artifact, launch: Launch
    ) -> Artifact:
        return item_vectors(store, project, recipe, weights, launch)

    def summarize(self, draft: Draft, results: pa.Table, tested: Tested, project: Project) -> Facts:
        users, items = (read_parquet(tested.dataset, f"{side}.parquet") for side in ("users", "items"))
        known = read_parquet(tested.embeddings, EMBEDDINGS, ["item_id"])["item_id"]
        ranks = result.readable_ranks(results, users, items, known, trained_items(tested.checkpoint))
        write_parquet(draft, result.RANKS, ranks)
        summary = result.summarize(results, ranks, items, known, project.evaluation)
        if Blueprint.of(tested.checkpoint.settings).model.reads_times:
            summary["request_time"] = project.evaluation.request_time
            summary["metrics_by_request_time"] = result.by_request_time(results, project.evaluation)
        return summary

    def checks(self, evaluation: Artifact, gate: GateSettings) -> Iterator[Check]:
        return check_alone(evaluation.facts, read_parquet(evaluation, result.RANKS), gate)

    def scores(self, evaluation: Artifact, metric: str) -> dict[str, float]:
        ranks = read_parquet(evaluation, result.RANKS)
        return {
            name: per_user(metric, result.ranks_of(ranks, own)).mean()
            for name, own in result.RANK_COLUMNS.items()
        }

    def compare(
        self, ours: Artifact, theirs: Artifact, unseen: Unseen, gate: GateSettings
    ) -> Comparison | None:
        tables = [read_parquet(evaluation, result.RANKS) for evaluation in (ours, theirs)]
        rows = unseen(tables[0]["target_time"])
        return compare(result.ranks_of(tables[0])[rows], result.ranks_of(tables[1])[rows], gate)

    def bundle_recipe(self, recipe: Recipe, project: Project, evaluation: Artifact) -> Recipe:
        inputs = recipe.inputs | {"catalogue": catalogue_digest(project.data)}
        settings = recipe.settings | {"filter_seen": evaluation.settings["filter_seen"]}
        return recipe.model_copy(update={"inputs": inputs, "settings": settings})

    def write_bundle(
        self, draft: Draft, store: Store, project: Project, recipe: Recipe, weights: Artifact, launch: Launch
    ) -> Facts:
        from rec_pipeline.serving.portable import export_query_encoder  # Brings torch with it.

        # The item encoder has done its work once the vectors exist.
        dense = save(
            {name: own for name, own in load(weights.read(DENSE)).items() if not name.startswith("items.")}
        )
        draft.write(DENSE, dense)
        draft.write(EMBEDDINGS, vectors := embed_items(store, project, weights, launch).read(EMBEDDINGS))
        with files.scratch_folder(near=draft.uri) as folder:
            error = export_query_encoder(Blueprint.of(recipe.settings), dense, folder / QUERY_ENCODER)
            draft.add_all(folder)
        known = from_bytes(vectors, ["item_id"])["item_id"]
        items = bundled_items(
            store.open("dataset", recipe.inputs["dataset"]), known, read_titles(project.data)
        )
        write_parquet(draft, "items.parquet", items)
        return {
            "items": len(known),
            "titled_items": len(items) - items["title"].null_count,
            "onnx_largest_error": error,
        }

    def recommend(
        self, store: Store, project: Project, bundle: Artifact, launch: Launch, rules: Rules
    ) -> Artifact:
        inputs, rerank = self.outside_inputs(project), project.recommend.rerank
        if rerank and not inputs["ranker"]:
            log.warning("The model %s has no champion yet, so the lists are not re-ranked.", rerank.model)
        settings = project.recommend.model_dump(mode="json", include={"k", "rerank"}, exclude_none=True)
        facts = {"re-ranked by": inputs["ranker"]} if inputs["ranker"] else {}
        return produce_lists(store, project, bundle, launch, rules, settings, inputs, lambda _: facts)

    def user_columns(self, store: Store, project: Project) -> UserColumns:
        return EVENT_USERS

    def outside_inputs(self, project: Project) -> dict[str, str | None]:
        ranker = reranking_bundle(project)
        return {"ranker": ranker.version if ranker else None}


def _model(project: Project) -> RetrieverSettings:
    assert isinstance(project.model, RetrieverSettings)
    return project.model


STEPS = RetrievalSteps()
