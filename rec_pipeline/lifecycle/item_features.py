"""The `item_features` step: what a model reads besides its own log, from the catalogue or from a graph."""

import logging
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.project import Project
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.facts import FeatureFacts, NodeEmbeddingFacts
from rec_pipeline.lifecycle.task import Graphs, Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import EMBEDDINGS

CODE_VERSION = 1

log = logging.getLogger(__name__)


def compute_features(pipeline: Pipeline, graphs: Graphs | None = None) -> Artifact:
    """Computes the model's features. For a model that reads none, the artifact is empty."""
    empty = Recipe(kind="item_features", code_version=CODE_VERSION)
    return features_read(pipeline, graphs) or pipeline.store.produce(empty, lambda _: FeatureFacts(items=0))


def features_read(pipeline: Pipeline, graphs: Graphs | None = None) -> Artifact | None:
    """The model's features, if any. `graphs` defaults to each graph model's latest evaluated vectors."""
    project = pipeline.project
    graphs = graphs or {name: _latest_vectors(project, name) for name in sorted(project.graphs)}
    return pipeline.task.features(pipeline, graphs)


def node_vectors(graph: Artifact, node_type: str, setting: str) -> pa.Table:
    """The graph's nodes of one type, as the columns `id` and `vector`."""
    if node_type not in (kinds := NodeEmbeddingFacts.of(graph).nodes):
        raise InputError(f"{setting}.node_type is {node_type!r}, and the graph has {', '.join(kinds)}.")
    nodes = read_parquet(graph, EMBEDDINGS)
    nodes = nodes.filter(pc.equal(nodes["node_type"], node_type))
    return pa.table({"id": nodes["node_id"], "vector": nodes["vector"]})


def trained_through(graphs: Graphs) -> dict[str, date | None]:
    return {name: NodeEmbeddingFacts.of(own).trained_through for name, own in graphs.items()}


def warn_of_leaks(features: Artifact, dataset: Artifact) -> None:
    for name, through in (FeatureFacts.of(features).graphs_trained_through or {}).items():
        warn_if_seen(name, through, dataset)


def warn_if_seen(model: str, through: date | None, dataset: Artifact) -> None:
    """Warns if a model that this one depends on was trained `through` a day of this one's test window."""
    windows = DatasetFacts.of(dataset).windows
    if through and (not windows or through >= windows.test.first_day):
        log.warning(
            "The model %s has been trained on days that this one is tested on, which can flatter the result. "
            "Give both the split `time`, with the same split.validation_days and split.test_days.",
            model,
        )


def _latest_vectors(project: Project, name: str) -> Artifact:
    made = Store(project.store_of(name)).all("item_embeddings")
    if evaluated := [one for one in made if "checkpoint" in one.inputs]:
        return evaluated[-1]
    raise InputError(f"The graph {name} has no vectors yet. `rec-pipeline run --model {name}` makes them.")
