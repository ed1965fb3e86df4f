"""A ranker's metrics. They are computed from all rows at once, so the number of ranks has no effect."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from rec_pipeline.config.outputs import EvaluationSettings
from rec_pipeline.config.tasks import RANKING
from rec_pipeline.errors import InputError
from rec_pipeline.tasks.ranking.facts import RankerEvaluationFacts

PREDICTIONS = "predictions.parquet"
MEANS = ("auc", "rce", "nrce")
"""Without a label, these names stand for the mean over the labels."""

_EPSILON = 1e-7
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Outcomes:
    labels: Sequence[str]
    truths: np.ndarray
    """bool `[rows, labels]`."""
    probabilities: np.ndarray
    weights: np.ndarray
    """`[rows]`."""

    @classmethod
    def of(cls, predictions: pa.Table, labels: Sequence[str] | None = None) -> "Outcomes":
        """From the columns `y_LABEL`, `p_LABEL` and `weight`."""
        labels = labels_in(predictions) if labels is None else labels
        truths, probabilities = (
            np.column_stack([predictions[f"{kind}_{label}"].to_numpy() for label in labels]) for kind in "yp"
        )
        return cls(labels, truths, probabilities, predictions["weight"].to_numpy())

    @cached_property
    def ties(self) -> list[np.ndarray]:
        """For each label, each row's place among the distinct probabilities."""
        return [np.unique(column, return_inverse=True)[1] for column in self.probabilities.T]


def labels_in(predictions: pa.Table) -> list[str]:
    return [name.removeprefix("p_") for name in predictions.column_names if name.startswith("p_")]


def measure(outcomes: Outcomes, repeats: np.ndarray | None = None) -> dict[str, float]:
    """`METRIC/LABEL`, and the means. A label whose rows are all positive or all negative has none.

    `repeats` is how often each row counts, for a resample.
    """
    weights = outcomes.weights.astype(np.float64) * (1 if repeats is None else repeats)
    metrics: dict[str, float] = {}
    for number, label in enumerate(outcomes.labels):
        own = _of_label(
            outcomes.truths[:, number], outcomes.probabilities[:, number], weights, outcomes.ties[number]
        )
        metrics |= {f"{name}/{label}": value for name, value in own.items()}
    by_name = {name: [own for key, own in metrics.items() if key.startswith(f"{name}/")] for name in MEANS}
    return {name: float(np.mean(values)) for name, values in by_name.items() if values} | metrics


def _of_label(
    truths: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, ties: np.ndarray
) -> dict[str, float]:
    positives, negatives = np.bincount(ties, weights * truths), np.bincount(ties, weights * ~truths)
    if not (positives.sum() and negatives.sum()):
        return {}
    distinct, total = np.empty(len(positives)), weights.sum()
    distinct[ties], rate = probabilities, positives.sum() / total

    def log_loss(chances: np.ndarray) -> float:
        chances = chances.clip(_EPSILON, 1 - _EPSILON)
        return float(-(positives * np.log(chances) + negatives * np.log1p(-chances)).sum() / total)

    entropy = -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    calibration, loss = ((positives + negatives) * distinct).sum() / total / rate, log_loss(distinct)
    beaten = (positives * (negatives.cumsum() - negatives / 2)).sum()
    return {
        "auc": float(beaten / (positives.sum() * negatives.sum())),
        "log_loss": loss,
        "rce": float(100 * (1 - loss / entropy)),
        "nrce": float(100 * (1 - log_loss(distinct / max(calibration, _EPSILON)) / entropy)),
        "calibration": float(calibration),
    }


def require_metric(metrics: Mapping[str, float], name: str, part: str) -> float:
    if name not in metrics:
        raise InputError(
            f"There is no {name} on the {part} impressions, since they are all positive or all negative. "
            "Hold out more of them, or choose another label's metric."
        )
    return metrics[name]


def resamples(rows: int, count: int) -> Iterator[np.ndarray]:
    """How often each row counts in each resample of a bootstrap."""
    random = np.random.default_rng(0)
    return (np.bincount(random.integers(rows, size=rows), minlength=rows) for _ in range(count))


def intervals(outcomes: Outcomes, count: int) -> dict[str, list[float]]:
    """95% bootstrap intervals over the impressions."""
    draws = [measure(outcomes, repeats) for repeats in resamples(len(outcomes.weights), count)]
    return {
        name: np.quantile([draw[name] for draw in draws if name in draw] or [value], [0.025, 0.975]).tolist()
        for name, value in measure(outcomes).items()
    }


def calibration_curves(outcomes: Outcomes) -> dict[str, list[tuple[float, float]]]:
    """By label, for each tenth of the rows by probability: its mean, and the share of positives."""
    curves, weights = {}, outcomes.weights.astype(np.float64)
    for label, truths, chances in zip(
        outcomes.labels, outcomes.truths.T, outcomes.probabilities.T, strict=True
    ):
        bins = np.array_split(np.argsort(chances, kind="stable"), _CALIBRATION_BINS)
        curves[label] = [
            (
                float(np.average(chances[own], weights=weights[own])),
                float(np.average(truths[own], weights=weights[own])),
            )
            for own in bins
            if weights[own].sum()
        ]
    return curves


def summarize_predictions(
    predictions: pa.Table, rates: Mapping[str, float], settings: EvaluationSettings
) -> RankerEvaluationFacts:
    """The baseline gives every row each label's share of positives in training."""
    if not (labels := labels_in(predictions)):
        return RankerEvaluationFacts(
            targets=len(predictions), unit=RANKING.unit, metrics={}, baselines={}, intervals={"model": {}}
        )
    outcomes = Outcomes.of(predictions)
    constant = np.broadcast_to([rates[label] for label in labels], outcomes.probabilities.shape)
    return RankerEvaluationFacts(
        targets=len(predictions),
        unit=RANKING.unit,
        metrics=measure(outcomes),
        baselines={"base_rate": measure(replace(outcomes, probabilities=constant))},
        intervals={"model": intervals(outcomes, settings.resamples)},
        calibration_curves=calibration_curves(outcomes),
        positives=dict(zip(labels, outcomes.truths.sum(0).tolist(), strict=True)),
    )
