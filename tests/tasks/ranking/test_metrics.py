import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from rec_pipeline.config.operations import GateSettings
from rec_pipeline.config.outputs import EvaluationSettings
from rec_pipeline.tasks.ranking.gate import check_ranker
from rec_pipeline.tasks.ranking.metrics import Outcomes, calibration_curves, measure, summarize_predictions


@pytest.fixture
def outcomes():
    """With many ties, uneven weights, and probabilities that are too low."""
    random = np.random.default_rng(0)
    chances = random.random((5000, 2)).round(2) * 0.9 + 0.01
    return Outcomes(["a", "b"], random.random((5000, 2)) < chances, chances * 0.7, random.random(5000))


def test_metrics_match_scikit_learn(outcomes):
    metrics, weighted = measure(outcomes), {"sample_weight": outcomes.weights}
    for label, truths, chances in zip("ab", outcomes.truths.T, outcomes.probabilities.T, strict=True):
        rate, mean = (np.average(own, weights=outcomes.weights) for own in (truths, chances))
        entropy = log_loss(truths, np.full(len(truths), rate), **weighted)
        expected = {
            "auc": roc_auc_score(truths, chances, **weighted),
            "log_loss": log_loss(truths, chances, **weighted),
            "rce": 100 * (1 - log_loss(truths, chances, **weighted) / entropy),
            "nrce": 100 * (1 - log_loss(truths, chances * rate / mean, **weighted) / entropy),
            "calibration": mean / rate,
        }
        assert {name: metrics[f"{name}/{label}"] for name in expected} == pytest.approx(expected)
    assert metrics["auc"] == pytest.approx((metrics["auc/a"] + metrics["auc/b"]) / 2)


def test_a_constant_is_chance_and_a_label_without_positives_has_no_metrics():
    truths = np.array([[True, False], [False, False]])
    metrics = measure(Outcomes(["a", "never"], truths, np.full((2, 2), 0.5), np.ones(2)))
    assert (metrics["auc"], metrics["rce"]) == (0.5, 0) and "auc/never" not in metrics


def test_the_calibration_curve_shows_probabilities_that_are_too_low(outcomes):
    expected, seen = np.array(calibration_curves(outcomes)["a"]).T
    np.testing.assert_allclose(seen, expected / 0.7, atol=0.06)


@pytest.mark.parametrize(("positives", "passes"), [(1, False), (9, False), (10, True), (495, False)])
def test_the_gate_gives_no_verdict_on_a_handful_of_outcomes(positives, passes):
    chances = np.linspace(0.9, 0.1, 500)
    rows = pa.table({"y_click": np.arange(500) < positives, "p_click": chances, "weight": np.ones(500)})
    summary = summarize_predictions(rows, {"click": 0.1}, EvaluationSettings(resamples=100))
    chance = next(check_ranker(summary, GateSettings()))
    assert chance.passed == passes and chance.blocking
