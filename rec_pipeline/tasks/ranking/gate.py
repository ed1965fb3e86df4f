"""Whether an evaluated ranker may be served."""

from collections.abc import Iterator

import numpy as np

from rec_pipeline.config.operations import GateSettings
from rec_pipeline.evaluation.gate import Check, Comparison
from rec_pipeline.tasks.ranking.facts import RankerEvaluationFacts
from rec_pipeline.tasks.ranking.metrics import Outcomes, measure, resamples

_RESAMPLES = 200
_CALIBRATED = (0.8, 1.25)
_FEWEST = 10
"""Resampling a handful of positives gives a narrow interval around what may be luck."""


def check_ranker(facts: RankerEvaluationFacts, settings: GateSettings) -> Iterator[Check]:
    """The checks without the champion. Only `chance` blocks, since a rare label can fail others by luck."""
    metrics, bounds = facts.metrics, facts.intervals["model"]
    rarer = [min(count, facts.targets - count) for count in facts.positives.values()]
    if "auc" not in metrics or max(rarer, default=0) < _FEWEST:
        message = (
            f"No label has both {_FEWEST} positives and {_FEWEST} negatives among the test impressions, "
        )
        yield Check("chance", False, True, message + "which is too few for a verdict. Hold out more of them.")
        return
    passed = bounds["auc"][0] > 0.5
    message = f"The mean AUC is {metrics['auc']:.4f} on {facts.targets:,} test impressions, which is "
    message += (
        f"{'better' if passed else 'no better'} than chance: its interval starts at {bounds['auc'][0]:.4f}."
    )
    yield Check("chance", passed, True, message)
    for label in facts.calibration_curves:
        if (rce := metrics.get(f"rce/{label}")) is None:
            yield Check(label, False, False, f"The label {label} is the same in all test impressions.")
            continue
        low, high = bounds[f"calibration/{label}"]
        message = f"For {label}, RCE is {rce:.2f}, where the share of positives alone scores 0. "
        message += f"The mean probability is {metrics[f'calibration/{label}']:.2f} times that share."
        yield Check(label, rce > 0 and high >= _CALIBRATED[0] and low <= _CALIBRATED[1], False, message)


def compare_rankers(ours: Outcomes, theirs: Outcomes, settings: GateSettings) -> Comparison | None:
    """A paired bootstrap over impressions."""

    def both(repeats: np.ndarray | None) -> list[float]:
        return [measure(own, repeats).get(settings.metric, np.nan) for own in (ours, theirs)]

    if np.isnan(scores := both(None)).any():
        return None
    draws = np.array([both(repeats) for repeats in resamples(len(ours.weights), _RESAMPLES)])
    return Comparison.from_draws(
        len(ours.weights), np.array(scores), draws[~np.isnan(draws).any(1)], settings
    )
