"""Whether an evaluated model may be served."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rec_pipeline.config.operations import GateSettings
from rec_pipeline.evaluation.metrics import per_user
from rec_pipeline.evaluation.results import BASELINES, ranks_of, slices

_RESAMPLES = 10_000

Unseen = Callable[[pa.ChunkedArray], np.ndarray]
"""Given the times of all test targets, marks those that the champion was not trained on."""


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    blocking: bool
    """Whether a failure turns the model away. If not, it is a warning."""
    message: str


@dataclass(frozen=True)
class Comparison:
    """Of a model and the champion, on the same users, impressions or edges."""

    users: int
    model: float
    champion: float
    difference: tuple[float, float]
    """The 95% interval of the model's lead."""
    within_tolerance: float
    """The share of the resamples in which the model is."""

    @classmethod
    def of(cls, users: int, scores: np.ndarray, draws: np.ndarray, settings: GateSettings) -> "Comparison":
        """From the two scores, and those of each resample as `[resamples, 2]`."""
        model, champion = draws.T
        low, high = np.quantile(model - champion, [0.025, 0.975]).tolist()
        within = float((model >= champion - settings.tolerance * np.abs(champion) - 1e-12).mean())
        return cls(users, float(scores[0]), float(scores[1]), (low, high), within)


def since_mask(times: pa.ChunkedArray, since: int | None) -> np.ndarray:
    """Which targets lie at or after that time; all without one."""
    return np.ones(len(times), dtype=bool) if since is None else times.cast(pa.int64()).to_numpy() >= since


def compare(ours: np.ndarray, theirs: np.ndarray, settings: GateSettings) -> Comparison | None:
    """From each user's two ranks."""
    return compare_scores(
        np.column_stack([per_user(settings.metric, own) for own in (ours, theirs)]), settings
    )


def compare_scores(
    scores: np.ndarray, settings: GateSettings, resamples: int = _RESAMPLES
) -> Comparison | None:
    """A paired bootstrap over the rows of `[n, 2]`. Those with equal scores are drawn together."""
    if not (size := len(scores)):
        return None
    pairs, counts = np.unique(scores, axis=0, return_counts=True)
    random = np.random.default_rng(0)
    draws = (random.multinomial(size, counts / size, 100) for _ in range(resamples // 100))
    return Comparison.of(
        size, scores.mean(0), np.concatenate([draw @ pairs for draw in draws]) / size, settings
    )


def check_alone(summary: Mapping[str, Any], ranks: pa.Table, settings: GateSettings) -> Iterator[Check]:
    """All that does not involve the champion. `summary` and `ranks` are an evaluation's."""
    metric = settings.metric
    yield check_chance(summary)
    if summary["request_time"] == "target":
        nightly = summary["metrics_by_request_time"]["as_of"]["ndcg@10"]
        message = "It is judged at the targets' own times, which nightly lists do not know. "
        message += f"At the as-of time, NDCG@10 is {nightly:.4f}."
        yield Check("request_time", False, False, message)
    scores = per_user(metric, ranks_of(ranks))
    for baseline in BASELINES:
        theirs = per_user(metric, ranks_of(ranks, f"{baseline}_rank")).mean()
        yield check_baseline(baseline, scores.mean(), theirs, settings)
    if floor := settings.min_coverage:
        coverage = summary["metrics"]["coverage@10"]
        message = f"Its lists cover {coverage:.1%} of the items, and gate.min_coverage is {floor:.1%}."
        yield Check("coverage", coverage >= floor, True, message)
    for name, floor in settings.min_on_slices.items():
        if len(among := scores[slices(ranks)[name]]) < settings.min_users:
            message = f"The slice {name} has {len(among):,} users, too few to hold it to its floor."
            yield Check(name, False, False, message)
        else:
            message = f"On the slice {name}, {metric} is {among.mean():.4f}, and its floor is {floor:g}."
            yield Check(name, bool(among.mean() >= floor), True, message)


def check_count(count: int, unit: str, settings: GateSettings) -> Iterator[Check]:
    if count < settings.min_users:
        yield _too_few(f"There are {count:,} test {unit}", settings)


def check_baseline(name: str, ours: float, theirs: float, settings: GateSettings) -> Check:
    message = f"It {'beats' if ours > theirs else 'does not beat'} the baseline {name}"
    message += f": {settings.metric} is {ours:.4f} against {theirs:.4f}."
    return Check(name, bool(ours > theirs), name in settings.must_beat, message)


def check_chance(summary: Mapping[str, Any]) -> Check:
    ndcg, ceiling = summary["metrics"]["ndcg@10"], summary["chance"]["ceiling"]
    return Check(
        "chance",
        ndcg > ceiling,
        True,
        f"NDCG@10 is {ndcg:.4f} on {summary['users']:,} test {summary.get('unit', 'users')}, which is "
        f"{'better' if ndcg > ceiling else 'no better'} than chance: random lists reach up to {ceiling:.4f}.",
    )


def check_against_champion(
    comparison: Comparison | None, settings: GateSettings, unit: str = "users"
) -> Check:
    if not comparison or comparison.users < settings.min_users:
        users = comparison.users if comparison else 0
        return _too_few(f"{users:,} test {unit} have a target that the champion was not trained on", settings)
    passed = comparison.within_tolerance >= settings.confidence
    return Check(
        "champion",
        passed,
        True,
        f"{settings.metric} is {comparison.model:.4f} against the champion's {comparison.champion:.4f} on "
        f"{comparison.users:,} {unit}. It is within {settings.tolerance * 100:g}% of the champion, or ahead, "
        f"in {'' if passed else 'only '}{comparison.within_tolerance:.1%} of the resamples; "
        f"{settings.confidence * 100:g}% are needed.",
    )


def _too_few(count: str, settings: GateSettings) -> Check:
    message = f"{count}, which is too few for a verdict: gate.min_users is {settings.min_users:,}."
    return Check("users", False, True, message)
