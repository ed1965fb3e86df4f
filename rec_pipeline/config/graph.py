"""Graph embeddings: their `model` section, and the `edges` section."""

from typing import ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rec_pipeline.config.base import Settings
from rec_pipeline.config.tasks import GRAPH, TaskTraits

Operator = Literal["identity", "translation", "diagonal", "complex", "matrix"]


class KGESettings(Settings):
    task: ClassVar[TaskTraits] = GRAPH

    kind: Literal["kge"] = "kge"
    """A vector for each node. An edge's score is the similarity of its two nodes' transformed vectors."""
    width: PositiveInt = Field(default=64, multiple_of=4)
    """Length of a node's vector. A complex one has half as many components."""
    operator: Operator = "complex"
    """What a relation does to the source's vector."""
    destination_operator: Operator = "identity"
    """What a relation does to the destination's vector."""
    similarity: Literal["dot", "cosine", "distance"] = "dot"
    """Compares the two transformed vectors. `distance` is the negative Euclidean distance."""
    scale: PositiveFloat = 1.0
    """Multiplies the similarity. A cosine needs about 10."""
    margin: float = 0.0
    """Added to every score, so that under `bce` a small distance can mean a high probability."""
    reciprocal: bool = True
    """A relation has separate parameters for finding the source."""
    sampling: Literal["uniform", "in_batch", "all"] = "uniform"
    """Negatives are nodes of the right type, or the batch's own within the relation, or all of the type."""
    negatives: PositiveInt = 1024
    """Negatives drawn for a batch, for each side and node type."""
    loss: Literal["softmax", "bce", "bpr"] = "softmax"
    """The loss that ranks the true node above the negatives."""
    n3: NonNegativeFloat = 0.01
    """Weight of the penalty on the cubed moduli of an edge's nodes and relation."""
    deviation: PositiveFloat = 0.01
    """Standard deviation of the nodes' initial weights."""


class EdgeSettings(Settings):
    source_column: str | None = None
    """The column with the node that an edge starts at. Without one, a file is read as an event log."""
    relation_column: str | None = None
    """The column with the edge's relation; without one, all edges have the relation `edge`."""
    destination_column: str | None = None
    """The column with the node that an edge leads to."""
    source_type_column: str | None = None
    """The column with the source's type."""
    destination_type_column: str | None = None
    """The column with the destination's type."""
    types: dict[str, tuple[str, str]] = Field(default={})
    """Node types by relation, in place of type columns: `{bought: [user, item]}`. The default is `node`."""
