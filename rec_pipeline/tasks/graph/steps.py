"""The graph task's implementation of `Task`."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline.config.graph import KGESettings
from rec_pipeline.config.operations import GateSettings
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import GRAPH
from rec_pipeline.data.records.proposal import propose_split
from rec_pipeline.data.users import UserColumns
from rec_pipeline.errors import InputError
from rec_pipeline.evaluation.facts import EvaluationFacts, RankEvaluationFacts
from rec_pipeline.evaluation.gate import (
    Check,
    Comparison,
    Unseen,
    check_baseline,
    check_chance,
    compare_scores,
)
from rec_pipeline.evaluation.metrics import RANKS
from rec_pipeline.launch.rank.worker import TaskWorker
from rec_pipeline.lifecycle.facts import NodeEmbeddingFacts
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.recommendations import produce_lists
from rec_pipeline.lifecycle.record_task import RecordTask
from rec_pipeline.lifecycle.task import ListInputs, Pipeline, Tested
from rec_pipeline.reporting.subject import Subject
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.serving.reloading import TaskServer
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact, Recipe, fingerprint
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tables.stored import DENSE, EMBEDDINGS, ids_name, trained_rows
from rec_pipeline.tasks.graph.edges import EdgeEncoder, EdgeStats, is_known
from rec_pipeline.tasks.graph.facts import EdgeDatasetFacts, GraphBundleFacts
from rec_pipeline.tasks.graph.metrics import both_ranks, per_edge, summarize_links
from rec_pipeline.tasks.graph.reader import EDGE_USERS, NODE, EdgeReader
from rec_pipeline.tasks.graph.report import render_report
from rec_pipeline.tasks.graph.spec import GraphSpec, node_tables
from rec_pipeline.training.facts import Lineage

_RESAMPLES = 1000
"""The gate's resamples: fewer than in retrieval, since reciprocal ranks have many distinct values."""


class GraphTask(RecordTask):
    traits, spec = GRAPH, GraphSpec

    def worker(self) -> TaskWorker:
        from rec_pipeline.tasks.graph import worker

        return worker

    def server(self) -> TaskServer[Any]:
        from rec_pipeline.tasks.graph import routes

        return routes

    def propose(self, project: Project) -> Project:
        return propose_split(project)

    def reader(self, project: Project) -> EdgeReader:
        return EdgeReader(project.data, project.split, project.edges)

    def check_inputs(self, project: Project) -> None:
        """A graph reads no other file."""

    def stats(self, project: Project) -> EdgeStats:
        return EdgeStats()

    def stats_settings(self, project: Project) -> dict[str, Any]:
        return {}

    def stats_after(self, parent: Artifact, dataset: Artifact) -> EdgeStats:
        return EdgeStats(GraphSpec.of(parent.settings).relations)

    def unknown_to(self, parent: Artifact) -> Callable[[pa.Table], np.ndarray]:
        encoder = EdgeEncoder(GraphSpec.of(parent.settings), parent)
        return lambda rows: ~is_known(encoder.encode(rows))

    def describe(self, dataset: Artifact) -> str:
        facts = EdgeDatasetFacts.of(dataset)
        relations = len(facts.relations)
        return (
            f"{facts.events:,} edges of {relations:,} relation{'s' * (relations > 1)} "
            f"among {sum(facts.nodes.values()):,} nodes"
        )

    def model_spec(self, project: Project, dataset: Artifact, features: Artifact | None) -> GraphSpec:
        facts = EdgeDatasetFacts.of(dataset)
        _require_types(project, list(facts.nodes))
        return GraphSpec.model_validate({"model": project.model, "relations": facts.relations})

    def tables(self, project: Project, dataset: Artifact | None, named: Collection[str]) -> list[TableSpec]:
        assert isinstance(project.model, KGESettings)
        return node_tables(
            project.model,
            EdgeDatasetFacts.of(dataset).nodes if dataset else dict.fromkeys(named or [NODE], 0),
        )

    def embed(self, pipeline: Pipeline, recipe: Recipe, weights: Artifact) -> Artifact:
        """`node_type`, `node_id` and `vector`, in the order of the types and their tables' rows."""
        spec = GraphSpec.of(weights.settings)
        lineage = Lineage.of(weights) if weights.kind == "checkpoint" else None
        vector = pa.list_(pa.float32(), spec.model.width)
        schema = pa.schema({"node_type": pa.string(), "node_id": pa.string(), "vector": vector})

        def make(draft: Draft) -> NodeEmbeddingFacts:
            nodes = dict.fromkeys(spec.tables, 0)
            with (
                draft.writing(EMBEDDINGS) as path,
                pq.ParquetWriter(path, schema, use_dictionary=["node_type"], compression="none") as writer,
            ):
                for kind, table in spec.tables.items():
                    for rows in trained_rows(weights, table):
                        columns = [pa.repeat(kind, len(rows)), rows["node_id"], rows["vector"]]
                        writer.write_table(pa.table(columns, schema=schema))
                        nodes[kind] += len(rows)
            # Warm starts keep the vector space. Training from scratch gives a new one.
            line = (lineage and lineage.full_training_day) or weights.version
            return NodeEmbeddingFacts(
                items=sum(nodes.values()),
                nodes=nodes,
                width=spec.model.width,
                space=fingerprint(line, spec.shape, weights.settings["train"]["seed"]),
                trained_through=lineage and lineage.trained_through,
            )

        return pipeline.store.produce(recipe, make)

    def summarize(self, draft: Draft, results: pa.Table, tested: Tested, project: Project) -> EvaluationFacts:
        write_parquet(draft, RANKS, results)
        return summarize_links(results, project.evaluation)

    def checks(self, evaluation: Artifact, gate: GateSettings) -> Iterator[Check]:
        scores = self.scores(evaluation, gate.metric)
        yield check_chance(RankEvaluationFacts.of(evaluation))
        yield check_baseline("popular", scores["model"], scores["popular"], gate)

    def scores(self, evaluation: Artifact, metric: str) -> dict[str, float]:
        results, columns = read_parquet(evaluation, RANKS), {"model": "rank", "popular": "popular_rank"}
        return {
            name: float(per_edge(metric, both_ranks(results, own)).mean()) for name, own in columns.items()
        }

    def compare(
        self, ours: Artifact, theirs: Artifact, unseen: Unseen, gate: GateSettings
    ) -> Comparison | None:
        tables = [read_parquet(evaluation, RANKS) for evaluation in (ours, theirs)]
        scores = np.column_stack([per_edge(gate.metric, both_ranks(table)) for table in tables])
        return compare_scores(scores[unseen(tables[0]["time"])], gate, _RESAMPLES)

    def report(self, subject: Subject) -> str:
        return render_report(subject)

    def bundle_recipe(self, recipe: Recipe, project: Project, evaluation: Artifact) -> Recipe:
        return recipe

    def write_bundle(
        self, pipeline: Pipeline, draft: Draft, recipe: Recipe, weights: Artifact
    ) -> BundleFacts:
        draft.copy(weights, (DENSE,))
        draft.copy(embeddings := embed_items(pipeline, weights), (EMBEDDINGS,))
        dataset = pipeline.store.open("dataset", recipe.inputs["dataset"])
        own = NodeEmbeddingFacts.of(embeddings)
        return GraphBundleFacts.made_from(dataset, weights, items=own.items, nodes=own.nodes)

    def recommend(self, pipeline: Pipeline, bundle: Artifact, rules: Rules, inputs: ListInputs) -> Artifact:
        _require_types(pipeline.project, list(GraphBundleFacts.of(bundle).nodes))
        settings = pipeline.project.recommend.model_dump(mode="json", include={"k", "node_types"})
        return produce_lists(pipeline, bundle, rules, settings, inputs)

    def user_columns(self, store: Store, project: Project) -> UserColumns:
        files = [EMBEDDINGS, *map(ids_name, EDGE_USERS.node_types)]
        return EDGE_USERS | UserColumns(vocabularies=frozenset((name, "node_id") for name in files))


def _require_types(project: Project, present: list[str]) -> None:
    if absent := [kind for kind in project.recommend.node_types or () if kind not in present]:
        raise InputError(f"recommend.node_types names {absent[0]!r}, and the graph has {', '.join(present)}.")
