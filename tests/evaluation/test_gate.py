from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import bootstrap

from rec_pipeline.config.operations import GateSettings
from rec_pipeline.data.sequences import end_of
from rec_pipeline.evaluation.gate import check_against_champion, check_count, compare_scores, since_mask
from rec_pipeline.evaluation.metrics import RANKS, with_null_misses
from rec_pipeline.storage.artifact import Recipe, fingerprint
from rec_pipeline.storage.parquet import write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.facts import BlendFacts, RecommenderEvaluationFacts
from rec_pipeline.tasks.recommend.gate import check_alone, compare
from rec_pipeline.tasks.recommend.results import Ranks

RANDOM = np.random.default_rng(0)
CHAMPION = RANDOM.integers(1, 40, 500).astype(float)
DAYS = [date(2024, 1, day) for day in (7, 14)]


def facts_with(**more):
    scores = {"metrics": {"ndcg@10": 0.5, "coverage@10": 0.4}, "baselines": {}, "intervals": {}}
    shares = {"listed": [], "targets": []}
    return RecommenderEvaluationFacts(
        targets=200, unit="users", chance={"ceiling": 0.01}, by_popularity=shares, **scores, **more
    )


def ranks_table(ranks, periods=1):
    """The same users in each period, with one target. A period starts at the end of one of `DAYS`."""
    users = len(ranks) // periods
    times = np.repeat([end_of(day) for day in DAYS[:periods]], users)
    return pa.table(
        {
            "user_id": np.tile(np.arange(users), periods),
            "target_time": pa.array(times, pa.timestamp("us", "UTC")),
            "rank": with_null_misses(ranks),
        }
    )


@pytest.fixture
def compared(tmp_path):
    def stored(table, facts):
        def make(draft):
            write_parquet(draft, RANKS, table)
            return facts

        inputs = {"content": fingerprint(table.to_pydict(), facts)}
        return Store(str(tmp_path)).produce(Recipe(kind="evaluation", code_version=1, inputs=inputs), make)

    def run(ours, theirs, gate, periods=None, trained_through=None, blend=None):
        facts, since = facts_with(periods=periods, blend=blend), trained_through and end_of(trained_through)
        both = (stored(ranks_table(ranks, periods or 1), facts) for ranks in (ours, theirs))
        return compare(*both, lambda times: since_mask(times, since), gate)

    return run


def test_the_interval_is_scipys_paired_bootstrap_over_users(compared):
    ours = np.maximum(CHAMPION + RANDOM.integers(-3, 3, 500), 1)
    gains = [(ranks <= 10) / np.log2(ranks + 1) for ranks in (ours, CHAMPION)]
    expected = bootstrap([gains[0] - gains[1]], np.mean, method="percentile", n_resamples=10_000, rng=0)
    for comparison in (
        compare_scores(np.column_stack(gains), GateSettings()),
        compared(ours, CHAMPION, GateSettings()),
        # A user's second list is no new evidence if it fares like the first.
        compared(np.tile(ours, 2), np.tile(CHAMPION, 2), GateSettings(), periods=2),
    ):
        assert comparison.difference == pytest.approx(tuple(expected.confidence_interval), abs=1e-3)
        assert (comparison.model, comparison.champion) == pytest.approx((gains[0].mean(), gains[1].mean()))


def test_tolerance_and_confidence(compared):
    def passes(ranks, **settings):
        gate = GateSettings(**settings)
        return check_against_champion(compared(ranks, CHAMPION, gate), gate).passed

    slightly_worse = np.where(np.arange(500) % 50 == 0, CHAMPION + 1, CHAMPION)
    assert passes(CHAMPION, tolerance=0) and passes(slightly_worse)
    assert not passes(slightly_worse, tolerance=0)
    assert not passes(CHAMPION + 2) and passes(CHAMPION + 2, tolerance=0.6)
    # Equal means, but without the pairing the evidence is weak.
    assert passes(CHAMPION[::-1], confidence=0.5) and not passes(CHAMPION[::-1], confidence=0.95)


@pytest.mark.parametrize(("users", "trained_through"), [(49, None), (500, DAYS[1])])
def test_too_few_users_give_no_verdict(compared, users, trained_through):
    gate = GateSettings()
    comparison = compared(np.ones(users), CHAMPION[:users], gate, trained_through=trained_through)
    check = check_against_champion(comparison, gate)
    assert (check.passed, check.blocking) == (False, True) and "too few for a verdict" in check.message


@pytest.mark.parametrize(
    ("network_through", "blend_through", "score", "flatters"),
    [
        (DAYS[0], DAYS[0], 0.5, False),
        (date(2024, 1, 8), None, 1, False),
        (DAYS[0], DAYS[1], 1, False),
        (DAYS[0], date(2024, 1, 15), 0.5, True),
    ],
)
def test_periods_that_the_champion_learned_from_count_only_if_there_are_no_others(
    compared, network_through, blend_through, score, flatters
):
    """The model misses all in the first period, and is right in the second."""
    gate, blend = GateSettings(), BlendFacts(sources=[], reason="", trained_through=blend_through)
    comparison = compared(np.repeat([np.inf, 1], 60), np.ones(120), gate, 2, network_through, blend)
    assert (comparison.targets, comparison.model, comparison.flatters_champion) == (60, score, flatters)
    assert ("has learned from" in check_against_champion(comparison, gate).message) == flatters


@pytest.mark.parametrize(
    ("settings", "failed"),
    [
        ({}, set()),
        ({"baseline_tolerance": 0.1}, {"best_baseline"}),
        ({"baseline_tolerance": 0.48}, set()),  # It is behind by a half, but that is not clearly more.
        ({"must_beat": ["popular", "ease"]}, set()),
        ({"must_beat": ["recent_popular"]}, {"recent_popular"}),
        ({"must_beat": ["buy_again"]}, {"buy_again"}),
        ({"min_coverage": 0.3}, set()),
        ({"min_coverage": 0.5}, {"coverage"}),
        ({"min_on_slices": {"short_histories": 0.9, "tail_items": 0.1}}, {"tail_items"}),
        ({"min_on_slices": {"repeats": 0.9, "new_to_user": 0.1}}, {"new_to_user"}),
        ({"min_on_slices": {"new_items": 0.1}}, set()),
        ({"min_users": 201}, {"users"}),
    ],
)
def test_floors(settings, failed):
    """The model is right for the short histories and repeats, and wrong for the tail. No item is new."""
    short = np.arange(200) < 100
    table = ranks_table(np.where(short, 1.0, 99))
    columns = {"history_events": np.where(short, 2, 9), "tail_item": ~short, "repeat": short}
    columns |= dict.fromkeys(("new_item", "cold_item"), np.zeros(200, bool))
    for name, rank in {"popular": 50, "recent_popular": 1, "buy_again": 2, "ease": 9}.items():
        columns[f"{name}_rank"] = np.full(200, rank)
    ranks = Ranks(pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns))
    gate = GateSettings(**{"baseline_tolerance": 1} | settings)
    checks = [*check_count(200, "users", gate), *check_alone(facts_with(), ranks, gate)]
    assert {check.name for check in checks if check.blocking and not check.passed} == failed
    assert not next(check for check in checks if check.name == "recent_popular").passed
