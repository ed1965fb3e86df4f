"""Intervals from counts, means and variances, and what counts as a fall."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist, median
from typing import NamedTuple

from rec_pipeline.evaluation.outcomes.facts import Difference, Interval, Outcome

_Z = NormalDist().inv_cdf(0.975)
_FEWEST_USERS = 30
"""With fewer, the normal approximation would claim more than is known."""
_USUAL_DATES = 7


class Sample(NamedTuple):
    size: int
    mean: float
    variance: float

    def share_interval(self) -> Interval | None:
        """Of a mean of values from 0 to 1. It reaches at least 3 / size, which a run of zeros leaves open."""
        if self.size < _FEWEST_USERS:
            return None
        margin = _Z * sqrt(self.variance / self.size)
        return max(self.mean - margin, 0), min(max(self.mean + margin, 3 / self.size), 1)


def difference(treated: Sample, held_out: Sample) -> Difference | None:
    if min(treated.size, held_out.size) < _FEWEST_USERS:
        return None
    lead = treated.mean - held_out.mean
    margin = _Z * sqrt(treated.variance / treated.size + held_out.variance / held_out.size)
    return Difference(
        treated=treated.mean,
        held_out=held_out.mean,
        difference=lead,
        interval=(lead - margin, lead + margin),
        relative=lead / held_out.mean if held_out.mean else None,
    )


def fall(outcome: Outcome, earlier: Sequence[Outcome], tolerance: float) -> str | None:
    """A message if the personalized lists' NDCG is clearly below that of the `earlier` dates.

    The evaluation stands in only for the first date: it knows no filters, whose cost would be a daily fall.
    """
    ours = outcome.personalized
    alike = [one.personalized for one in earlier if one.are_like(outcome)]
    if usual := [one.ndcg or 0 for one in alike if one.interval][-_USUAL_DATES:]:
        expected, source = median(usual), "earlier lists reached"
    else:
        expected, source = (outcome.promised or {}).get("ndcg@10", 0), "the evaluation promised"
    if not ours.interval or ours.interval[1] >= (1 - tolerance) * expected:
        return None
    return (
        f"The lists of {outcome.as_of} reached an NDCG@10 of {ours.ndcg:.4f} on {ours.users:,} users, "
        f"where {source} {expected:.4f}."
    )
