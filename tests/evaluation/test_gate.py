import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import bootstrap

from rec_pipeline.config.operations import GateSettings
from rec_pipeline.evaluation.facts import RankEvaluationFacts
from rec_pipeline.evaluation.gate import check_against_champion, check_count
from rec_pipeline.tasks.recommend.gate import check_alone, compare

RANDOM = np.random.default_rng(0)
CHAMPION = RANDOM.integers(1, 40, 2000).astype(float)


def passes(ranks, theirs=CHAMPION, **settings):
    gate = GateSettings(**settings)
    return check_against_champion(compare(ranks, theirs, gate), gate).passed


def test_the_interval_is_scipys_paired_bootstrap():
    ours = np.maximum(CHAMPION + RANDOM.integers(-3, 3, 2000), 1)
    gains = [(ranks <= 10) / np.log2(ranks + 1) for ranks in (ours, CHAMPION)]
    expected = bootstrap([gains[0] - gains[1]], np.mean, method="percentile", n_resamples=3000, rng=0)
    comparison = compare(ours, CHAMPION, GateSettings())
    assert comparison.difference == pytest.approx(tuple(expected.confidence_interval), abs=5e-4)
    assert (comparison.model, comparison.champion) == pytest.approx((gains[0].mean(), gains[1].mean()))


def test_tolerance_and_confidence():
    slightly_worse = np.where(np.arange(2000) % 50 == 0, np.inf, CHAMPION)
    assert passes(CHAMPION, tolerance=0) and passes(slightly_worse)
    assert not passes(slightly_worse, tolerance=0)
    assert not passes(CHAMPION + 2) and passes(CHAMPION + 2, tolerance=0.6)
    # Equal means, but without the pairing the evidence is weak.
    assert passes(CHAMPION[::-1], confidence=0.5) and not passes(CHAMPION[::-1], confidence=0.95)


@pytest.mark.parametrize("users", [0, 49])
def test_too_few_users_give_no_verdict(users):
    gate = GateSettings()
    check = check_against_champion(compare(np.ones(users), CHAMPION[:users], gate), gate)
    assert (check.passed, check.blocking) == (False, True) and "too few for a verdict" in check.message


@pytest.mark.parametrize(
    ("settings", "failed"),
    [
        ({}, set()),
        ({"must_beat": ["popular"]}, set()),
        ({"must_beat": ["recent_popular"]}, {"recent_popular"}),
        ({"min_coverage": 0.3}, set()),
        ({"min_coverage": 0.5}, {"coverage"}),
        ({"min_on_slices": {"short_histories": 0.9, "tail_items": 0.1}}, {"tail_items"}),
        ({"min_on_slices": {"new_items": 0.1}}, set()),
        ({"min_users": 201}, {"users"}),
    ],
)
def test_floors(settings, failed):
    """The model is right for the short histories, and wrong for the tail. Nothing is new."""
    short = np.arange(200) < 100
    columns = {"rank": np.where(short, 1, 99), "popular_rank": [50] * 200, "recent_popular_rank": [1] * 200}
    columns |= {"history_events": np.where(short, 2, 9), "tail_item": ~short, "new_item": [False] * 200}
    columns["cold_item"] = columns["new_item"]
    scores = {"metrics": {"ndcg@10": 0.5, "coverage@10": 0.4}, "baselines": {}, "intervals": {}}
    summary = RankEvaluationFacts(targets=200, unit="users", chance={"ceiling": 0.01}, **scores)
    gate = GateSettings(**settings)
    checks = [*check_count(200, "users", gate), *check_alone(summary, pa.table(columns), gate)]
    assert {check.name for check in checks if check.blocking and not check.passed} == failed
    assert not next(check for check in checks if check.name == "recent_popular").passed
