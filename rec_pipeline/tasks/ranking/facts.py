"""What a ranker adds to the facts of each kind of artifact."""

from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.lifecycle.facts import FeatureFacts
from rec_pipeline.serving.facts import BundleFacts


class ImpressionDatasetFacts(DatasetFacts):
    table_rows: dict[str, int]
    positive_rates: dict[str, float]
    """Each label's share of positives in the training rows."""


class VectorFeatureFacts(FeatureFacts):
    vectors: int
    vector_sizes: dict[str, int]
    vector_spaces: dict[str, str]


class RankerEvaluationFacts(EvaluationFacts):
    calibration_curves: dict[str, list[tuple[float, float]]] = {}
    positives: dict[str, int] = {}
    """Each label's number of positives."""


class RankerBundleFacts(BundleFacts):
    labels: list[str]
    onnx_largest_error: float
