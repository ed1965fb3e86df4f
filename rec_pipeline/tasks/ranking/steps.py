"""The ranking task's implementation of `Task`."""

from collections.abc import Collection, Iterator
from functools import reduce
from operator import or_
from typing import Any

import pyarrow as pa

from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.config.operations import GateSettings
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RANKING
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.data.users import UserColumns
from rec_pipeline.errors import InputError
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.evaluation.gate import Check, Comparison, Unseen
from rec_pipeline.launch.rank.worker import TaskWorker
from rec_pipeline.lifecycle.facts import EmbeddingFacts, NodeEmbeddingFacts
from rec_pipeline.lifecycle.item_features import CODE_VERSION, node_vectors, trained_through
from rec_pipeline.lifecycle.record_task import STATS_FILES, RecordTask
from rec_pipeline.lifecycle.task import Graphs, ListInputs, Pipeline, Tested
from rec_pipeline.reporting.subject import Subject
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.serving.reloading import TaskServer
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tables.stored import DENSE, WEIGHTS, ids_name
from rec_pipeline.tasks.graph.reader import EDGE_USERS
from rec_pipeline.tasks.ranking import metrics as engagement
from rec_pipeline.tasks.ranking.candidates import find_candidates, score_candidates
from rec_pipeline.tasks.ranking.facts import (
    ImpressionDatasetFacts,
    RankerBundleFacts,
    RankerEvaluationFacts,
    VectorFeatureFacts,
)
from rec_pipeline.tasks.ranking.fields import user_columns, user_tables
from rec_pipeline.tasks.ranking.gate import check_ranker, compare_rankers
from rec_pipeline.tasks.ranking.metrics import PREDICTIONS, Outcomes
from rec_pipeline.tasks.ranking.proposal import propose_impressions
from rec_pipeline.tasks.ranking.reader import ImpressionReader
from rec_pipeline.tasks.ranking.report import render_report
from rec_pipeline.tasks.ranking.spec import FOR_SCORING, RankerSpec, sparse_features
from rec_pipeline.tasks.ranking.statistics import ImpressionStats, vectors_name

NETWORK = "ranker.onnx"

_NOT_IN_DATASET: Any = FOR_SCORING | {"labels": {"__all__": {"score_weight", "positive_weight"}}}


class RankingTask(RecordTask):
    traits, spec = RANKING, RankerSpec

    def worker(self) -> TaskWorker:
        from rec_pipeline.tasks.ranking import worker

        return worker

    def server(self) -> TaskServer[Any]:
        from rec_pipeline.tasks.ranking import routes

        return routes

    def propose(self, project: Project) -> Project:
        return propose_impressions(project)

    def reader(self, project: Project) -> ImpressionReader:
        return ImpressionReader(project.data, project.split, project.impressions)

    def check_inputs(self, project: Project) -> None:
        find_candidates(project)

    def stats(self, project: Project) -> ImpressionStats:
        return ImpressionStats(project.impressions)

    def stats_settings(self, project: Project) -> dict[str, Any]:
        return {"impressions": project.impressions.model_dump(mode="json", exclude=_NOT_IN_DATASET)}

    def stats_after(self, parent: Artifact, dataset: Artifact) -> ImpressionStats:
        return ImpressionStats(ImpressionSettings.model_validate(dataset.settings["impressions"]))

    def describe(self, dataset: Artifact) -> str:
        facts = ImpressionDatasetFacts.of(dataset)
        rates = ", ".join(f"{rate:.1%} {label}" for label, rate in facts.positive_rates.items())
        return f"{facts.events:,} impressions ({rates})"

    def features(self, pipeline: Pipeline, graphs: Graphs) -> Artifact | None:
        """Copies of the graphs' vectors, so that this store needs no other."""
        vectors = list(pipeline.project.impressions.vectors.items())
        if not any(own.model for _, own in vectors):
            return None
        recipe = Recipe(
            kind="item_features",
            code_version=CODE_VERSION,
            inputs={f"graph {name}": graph.version for name, graph in graphs.items()},
            settings={"vectors": [[name, own.model, own.node_type] for name, own in vectors]},
        )

        def make(draft: Draft) -> VectorFeatureFacts:
            sizes, spaces, count = {}, {}, 0
            for number, (name, own) in enumerate(vectors):
                if own.model:
                    table = node_vectors(graphs[own.model], own.node_type, f"impressions.vectors.{name}")
                    write_parquet(draft, vectors_name(number), table)
                    graph, count = NodeEmbeddingFacts.of(graphs[own.model]), count + len(table)
                    sizes[name], spaces[name] = graph.width, f"{graph.space} {own.node_type}"
            return VectorFeatureFacts(
                items=0,
                vectors=count,
                vector_sizes=sizes,
                vector_spaces=spaces,
                graphs_trained_through=trained_through(graphs),
            )

        return pipeline.store.produce(recipe, make)

    def model_spec(self, project: Project, dataset: Artifact | None, features: Artifact | None) -> RankerSpec:
        declared = project.impressions.model_dump(exclude=FOR_SCORING)
        vectors = VectorFeatureFacts.of(features).as_json("vector_sizes", "vector_spaces") if features else {}
        return RankerSpec.model_validate({"model": project.model, "impressions": declared, **vectors})

    def tables(self, project: Project, dataset: Artifact | None, named: Collection[str]) -> list[TableSpec]:
        spec = self.model_spec(project, dataset, None)

        def vocabulary_size(table: str) -> int:
            name = ids_name(table)
            return len(read_parquet(dataset, name, ["id"])) if dataset and dataset.names(name) else 0

        return spec.tables(vocabulary_size)

    def embed(self, pipeline: Pipeline, recipe: Recipe, weights: Artifact) -> Artifact:
        """A ranker has no vector for an item apart from the user, so this is empty."""
        return pipeline.store.produce(recipe, lambda _: EmbeddingFacts(items=0))

    def summarize(self, draft: Draft, results: pa.Table, tested: Tested, project: Project) -> EvaluationFacts:
        write_parquet(draft, PREDICTIONS, results)
        return engagement.summarize_predictions(
            results, ImpressionDatasetFacts.of(tested.dataset).positive_rates, project.evaluation
        )

    def checks(self, evaluation: Artifact, gate: GateSettings) -> Iterator[Check]:
        return check_ranker(RankerEvaluationFacts.of(evaluation), gate)

    def scores(self, evaluation: Artifact, metric: str) -> dict[str, float]:
        facts = EvaluationFacts.of(evaluation)
        everyone = {"model": facts.metrics, **facts.baselines}
        return {name: engagement.require_metric(own, metric, "test") for name, own in everyone.items()}

    def compare(
        self, ours: Artifact, theirs: Artifact, unseen: Unseen, gate: GateSettings
    ) -> Comparison | None:
        """Compares two rankers on the labels that both predict."""
        tables = [read_parquet(evaluation, PREDICTIONS) for evaluation in (ours, theirs)]
        rows = unseen(tables[0]["time"])
        if not (labels := engagement.labels_in(tables[1])) or not rows.any():
            return None
        return compare_rankers(
            Outcomes.of(tables[0].filter(rows), labels), Outcomes.of(tables[1].filter(rows)), gate
        )

    def report(self, subject: Subject) -> str:
        return render_report(subject)

    def bundle_recipe(self, recipe: Recipe, project: Project, evaluation: Artifact) -> Recipe:
        return recipe.model_copy(update={"settings": with_scoring(recipe.settings, project.impressions)})

    def write_bundle(
        self, pipeline: Pipeline, draft: Draft, recipe: Recipe, weights: Artifact
    ) -> BundleFacts:
        from rec_pipeline.tasks.ranking.onnx import export_ranker  # Brings torch with it.

        draft.copy(weights, (DENSE, f"{WEIGHTS}/", *STATS_FILES))
        declared = RankerSpec.of(recipe.settings).impressions
        dataset = pipeline.store.open("dataset", recipe.inputs["dataset"])
        with files.scratch_folder(near=draft.uri) as folder:
            error = export_ranker(weights, declared, dataset, folder / NETWORK)
            draft.add_all(folder)
        items = DatasetFacts.of(dataset).items
        return RankerBundleFacts.made_from(
            dataset, weights, items=items, labels=list(declared.labels), onnx_largest_error=error
        )

    def recommend(self, pipeline: Pipeline, bundle: Artifact, rules: Rules, inputs: ListInputs) -> Artifact:
        return score_candidates(pipeline, bundle, rules)

    def user_columns(self, store: Store, project: Project) -> UserColumns:
        """The user columns of the project's settings and of all the store's datasets and models."""
        made = [one.settings for kind in ("dataset", "checkpoint") for one in store.all(kind)]
        declarations = [
            ImpressionSettings.model_validate(own["impressions"]) for own in made if "impressions" in own
        ]
        found = reduce(or_, map(_user_columns, [project.impressions, *declarations]))
        if not found.columns and (
            project.task is RANKING or any("fields" in one.settings for one in store.all("source"))
        ):
            raise InputError(
                f"To erase users from the ranker in {store.uri}, set impressions.user_column. "
                "If its log has no users, name each of the other models with --model."
            )
        return found

    def list_inputs(self, pipeline: Pipeline, bundle: Artifact, tonight: Artifact | None) -> ListInputs:
        return {"candidates": find_candidates(pipeline.project)[1]}


def _user_columns(declared: ImpressionSettings) -> UserColumns:
    tables = user_tables(declared)
    sparse = [one for one in sparse_features(declared) if (one.declared.table or one.name) in tables]
    files = [ids_name(one.table) for one in sparse if not one.declared.buckets]
    for number, vector in enumerate(declared.vectors.values()):
        files += [vectors_name(number)] if vector.node_type in EDGE_USERS.node_types else []
    return user_columns(declared) | UserColumns(vocabularies=frozenset((name, "id") for name in files))


def with_scoring(settings: dict[str, Any], now: ImpressionSettings) -> dict[str, Any]:
    """A checkpoint's settings, with those of the project's scoring settings that apply to it."""
    own = ImpressionSettings.model_validate(settings["impressions"])
    declared = own.model_dump(mode="json")
    for name in own.labels.keys() & now.labels.keys():
        declared["labels"][name]["score_weight"] = now.labels[name].score_weight
    for key in ("history", "context"):
        declared[key] = {
            name: value for name, value in getattr(now, key).items() if name in own.feature_columns
        }
    return settings | {"impressions": declared}
