"""What a recommender adds to the facts of each kind of artifact."""

from pydantic import BaseModel

from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.evaluation.facts import RankEvaluationFacts, ScoreFacts
from rec_pipeline.lifecycle.facts import EmbeddingFacts, FeatureFacts
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.storage.facts import Facts, Omittable


class SequenceDatasetFacts(DatasetFacts):
    train_users: int
    item_rows: int
    """The `items`, and those that the filters left without events."""
    dropped: dict[str, int]
    """Events left out, by the setting that did it."""


class SequenceIncrementFacts(Facts):
    new_users: int
    replayed_users: int
    new_items: int


class CatalogueFeatureFacts(FeatureFacts):
    rejected: int
    without_text: int
    without_features: int
    dense_size: int


class ItemEmbeddingFacts(EmbeddingFacts):
    width: int
    cold_items: Omittable[int] = None
    """Like the next, only of a model that reads features."""
    uncatalogued_items: Omittable[int] = None


class PopularityShares(BaseModel):
    """The shares that fall into each fifth of the catalogue, the most popular first."""

    listed: list[float]
    targets: list[float]


class RecommenderEvaluationFacts(RankEvaluationFacts):
    by_popularity: PopularityShares


class RerankingFacts(ScoreFacts):
    candidates: int
    retrieved_share: float
    """Of the targets."""


class RecommenderBundleFacts(BundleFacts):
    titled_items: int
    onnx_largest_error: float
