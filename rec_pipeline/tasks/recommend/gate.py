"""The gate's checks on a recommender's policy."""

from collections.abc import Iterator

import numpy as np

from rec_pipeline.config.operations import GateSettings
from rec_pipeline.data.sequences import end_of
from rec_pipeline.evaluation.gate import (
    RESAMPLES,
    Check,
    Comparison,
    Unseen,
    check_baseline,
    check_chance,
    since_mask,
)
from rec_pipeline.evaluation.lists import TargetRanks, resampled_means
from rec_pipeline.evaluation.metrics import RANKS
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.facts import RecommenderEvaluationFacts
from rec_pipeline.tasks.recommend.results import Ranks

_CLEARLY = 0.95
"""The share of the resamples in which a policy must fall short of a baseline, to be turned away for it."""


def compare(
    evaluation: Artifact, champion: Artifact, unseen: Unseen, settings: GateSettings
) -> Comparison | None:
    """On the targets that neither the champion's network nor its blend has learned from.

    Periods are long, so a recent champion may have learned from all. A policy that holds its own even so
    need not wait for them to move on.
    """
    ours, theirs = (Ranks(read_parquet(one, RANKS)) for one in (evaluation, champion))
    facts, times = RecommenderEvaluationFacts.of(champion), ours.table["target_time"]
    learned_through = facts.blend.trained_through if facts.blend else None
    rows = unseen(times) & since_mask(times, end_of(learned_through) if learned_through else None)
    flatters = bool(facts.periods) and ours.where(rows).count_users() < settings.min_users
    if not flatters:
        ours, theirs = ours.where(rows), theirs.where(rows)
    if not (users := ours.count_users()):
        return None
    comparison = Comparison.from_draws(users, *_paired(ours, theirs.of(), settings.metric), settings)
    return comparison.model_copy(update={"flatters_champion": flatters})


def check_alone(facts: RecommenderEvaluationFacts, ranks: Ranks, settings: GateSettings) -> Iterator[Check]:
    """All that does not involve the champion. `facts` and `ranks` are an evaluation's."""
    metric = settings.metric
    yield check_chance(facts)
    if facts.request_time == "target" and facts.metrics_by_request_time:
        nightly = facts.metrics_by_request_time["as_of"]["ndcg@10"]
        message = "It is judged at the targets' own times, which nightly lists do not know. "
        message += f"At the as-of time, NDCG@10 is {nightly:.4f}."
        yield Check("request_time", False, False, message)
    means = scores(ranks, metric)
    yield _check_best_baseline(ranks, max(ranks.baselines, key=means.__getitem__), settings)
    for baseline in ranks.baselines:
        yield check_baseline(baseline, means["model"], means[baseline], settings)
    if floor := settings.min_coverage:
        coverage = facts.metrics["coverage@10"]
        message = f"Its lists cover {coverage:.1%} of the items, and gate.min_coverage is {floor:.1%}."
        yield Check("coverage", coverage >= floor, True, message)
    for name, floor in settings.min_on_slices.items():
        if (users := (among := ranks.where(ranks.slices()[name])).count_users()) < settings.min_users:
            message = f"The slice {name} has {users:,} users, too few to hold it to its floor."
            yield Check(name, False, False, message)
        else:
            score = among.of().per_list(metric).mean()
            message = f"On the slice {name}, {metric} is {score:.4f}, and its floor is {floor:g}."
            yield Check(name, bool(score >= floor), True, message)


def scores(ranks: Ranks, metric: str) -> dict[str, float]:
    """Of the `model` and each baseline."""
    return {name: float(ranks.of(name).per_list(metric).mean()) for name in ["model", *ranks.baselines]}


def _check_best_baseline(ranks: Ranks, name: str, settings: GateSettings) -> Check:
    (ours, theirs), draws = _paired(ranks, ranks.of(name), settings.metric)
    worse = (draws[:, 0] < (1 - settings.baseline_tolerance) * draws[:, 1]).mean() >= _CLEARLY
    message = (
        f"It is {'' if worse else 'not '}clearly more than {settings.baseline_tolerance:.0%} behind the best "
    )
    message += f"baseline, {name}: {settings.metric} is {ours:.4f} against {theirs:.4f}."
    return Check("best_baseline", not worse, True, message)


def _paired(ours: Ranks, theirs: TargetRanks, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """The two means, and those of each resample of the users."""
    both = np.column_stack([own.per_list(metric) for own in (ours.of(), theirs)])
    return both.mean(0), resampled_means(both, ours.users[theirs.starts], RESAMPLES)
