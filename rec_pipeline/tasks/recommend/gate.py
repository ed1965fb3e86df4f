"""The gate's checks on a recommender."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rec_pipeline.config.operations import GateSettings
from rec_pipeline.evaluation.facts import RankEvaluationFacts
from rec_pipeline.evaluation.gate import Check, Comparison, check_baseline, check_chance, compare_scores
from rec_pipeline.evaluation.metrics import per_user, ranks_of
from rec_pipeline.tasks.recommend.results import BASELINES, slices


def compare(ours: np.ndarray, theirs: np.ndarray, settings: GateSettings) -> Comparison | None:
    """From each user's two ranks."""
    return compare_scores(
        np.column_stack([per_user(settings.metric, own) for own in (ours, theirs)]), settings
    )


def check_alone(facts: RankEvaluationFacts, ranks: pa.Table, settings: GateSettings) -> Iterator[Check]:
    """All that does not involve the champion. `facts` and `ranks` are an evaluation's."""
    metric = settings.metric
    yield check_chance(facts)
    if facts.request_time == "target" and facts.metrics_by_request_time:
        nightly = facts.metrics_by_request_time["as_of"]["ndcg@10"]
        message = "It is judged at the targets' own times, which nightly lists do not know. "
        message += f"At the as-of time, NDCG@10 is {nightly:.4f}."
        yield Check("request_time", False, False, message)
    scores = per_user(metric, ranks_of(ranks))
    for baseline in BASELINES:
        theirs = per_user(metric, ranks_of(ranks, f"{baseline}_rank")).mean()
        yield check_baseline(baseline, scores.mean(), theirs, settings)
    if floor := settings.min_coverage:
        coverage = facts.metrics["coverage@10"]
        message = f"Its lists cover {coverage:.1%} of the items, and gate.min_coverage is {floor:.1%}."
        yield Check("coverage", coverage >= floor, True, message)
    for name, floor in settings.min_on_slices.items():
        if len(among := scores[slices(ranks)[name]]) < settings.min_users:
            message = f"The slice {name} has {len(among):,} users, too few to hold it to its floor."
            yield Check(name, False, False, message)
        else:
            message = f"On the slice {name}, {metric} is {among.mean():.4f}, and its floor is {floor:g}."
            yield Check(name, bool(among.mean() >= floor), True, message)
