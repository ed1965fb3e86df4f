"""What a graph model adds to the facts of each kind of artifact."""

from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.tasks.graph.spec import Relation


class EdgeDatasetFacts(DatasetFacts):
    nodes: dict[str, int]
    """The number of nodes of each type."""
    relations: list[Relation]


class GraphBundleFacts(BundleFacts):
    nodes: dict[str, int]
    """The number of nodes of each type, in the order of the file."""
