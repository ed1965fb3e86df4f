"""The facts of `item_features`, `item_embeddings`, a warm start's `parent` and `recommendations`."""

from datetime import date

from pydantic import Field

from rec_pipeline.evaluation.outcomes.facts import Terms
from rec_pipeline.storage.facts import Facts, Omittable


class FeatureFacts(Facts):
    items: int
    texts_encoded: Omittable[int] = None
    texts_reused: Omittable[int] = None
    graphs_trained_through: Omittable[dict[str, date | None]] = None
    """The last training day of each graph model whose vectors are among the features."""


class EmbeddingFacts(Facts):
    items: int


class NodeEmbeddingFacts(EmbeddingFacts):
    """The facts of a graph model's node vectors, which other models read as features."""

    nodes: dict[str, int]
    """The number of nodes of each type, in the order of the file."""
    width: int
    space: str
    """Vectors can be compared only with others of the same space."""
    trained_through: date | None


class ParentFacts(Facts):
    parent: str | None
    """The checkpoint to start from; none for training from scratch."""
    reason: str


class RecommendationFacts(Facts):
    rows: int
    users: Omittable[int] = None
    """The number of users who have a list."""
    reused_users: Omittable[int] = None
    """Of those, the ones whose lists were taken from the same night's under earlier rules."""
    nodes: Omittable[int] = None
    """The number of nodes whose neighbours are listed."""
    rejected: Omittable[int] = None
    """A ranker's candidates that could not be scored."""
    reranked_by: Omittable[str] = Field(default=None, alias="re-ranked by")
    """The ranker's bundle."""
    terms: Omittable[Terms] = None
    """Of lists that can be scored against later events."""
