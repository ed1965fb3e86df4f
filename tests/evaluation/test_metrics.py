import math

import numpy as np
import pytest

from rec_pipeline.evaluation.baselines import Popularity, chance, chance_of_sets
from rec_pipeline.evaluation.facts import RankEvaluationFacts
from rec_pipeline.evaluation.gate import check_chance
from rec_pipeline.evaluation.lists import TargetRanks, list_metric_names, resampled_means
from rec_pipeline.evaluation.metrics import list_metrics, per_user
from tests.sequences import sequences


@pytest.fixture
def ranx(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    monkeypatch.setenv("IR_DATASETS_HOME", str(tmp_path))
    import ranx

    return ranx


def test_metrics_agree_with_ranx(ranx):
    random = np.random.default_rng(0)
    scores, targets = random.random((200, 60)), random.integers(0, 70, 200)  # From 60 on, an item is new.
    ranks = [
        (row >= row[target]).sum() if target < 60 else np.inf
        for row, target in zip(scores, targets, strict=True)
    ]
    ours = TargetRanks(np.array(ranks), np.arange(200)).means(list_metric_names([1, 10, 50]))
    qrels = ranx.Qrels({f"u{user}": {f"i{target}": 1} for user, target in enumerate(targets)})
    run = ranx.Run(
        {f"u{user}": {f"i{i}": score for i, score in enumerate(row)} for user, row in enumerate(scores)}
    )
    assert ours == pytest.approx(dict(ranx.evaluate(qrels, run, list(ours))))


def test_metrics_of_lists_with_several_targets_agree_with_ranx(ranx):
    """An item's number is its rank. From 61 on, it is in no list."""
    random = np.random.default_rng(0)
    targets = [random.choice(70, random.integers(1, 15), replace=False) + 1 for _ in range(100)]
    ranks, lists = np.concatenate(targets), np.arange(100).repeat(list(map(len, targets)))
    ours = TargetRanks(np.where(ranks <= 60, ranks, np.inf), lists).means(list_metric_names([1, 10, 50]))
    qrels = ranx.Qrels({f"u{user}": {f"i{item}": 1 for item in own} for user, own in enumerate(targets)})
    run = ranx.Run({f"u{user}": {f"i{item}": 1 / item for item in range(1, 61)} for user in range(100)})
    assert ours == pytest.approx(dict(ranx.evaluate(qrels, run, list(ours))))


def test_intervals_agree_with_resampling_the_users():
    random = np.random.default_rng(1)
    ranks = random.integers(1, 80, 500).astype(float)
    resampled = per_user("ndcg@10", ranks)[random.integers(0, 500, (4000, 500))].mean(1)
    ours = resampled_means(per_user("ndcg@10", ranks)[:, None], np.arange(500), 4000)
    assert np.quantile(ours, [0.025, 0.975]) == pytest.approx(
        np.quantile(resampled, [0.025, 0.975]), abs=1e-3
    )


def test_list_metrics():
    listed, popularity = np.array([0, 1, 0, 0, 2]), np.array([10, 5, 1, 7])
    exposure = np.array([3, 1, 1, 0])
    gini = np.abs(exposure[:, None] - exposure).mean() / (2 * exposure.mean())
    expected = {"coverage@2": 0.75, "gini@2": gini, "mean_popularity@2": 36 / 5}
    assert list_metrics(listed, popularity, 2) == pytest.approx(expected)


def test_popularity_follows_the_models_rules():
    popularity = Popularity(np.array([9, 5, 5, 1, 0]))
    histories = sequences([[], [], [0, 0, 4], [3], []]).distinct()
    assert popularity.ranks(np.array([0, 1, 3, 3, 4]), histories).tolist() == [1, 3, 3, np.inf, np.inf]


def beats_chance(metrics, luck, users):
    facts = RankEvaluationFacts(
        targets=users, unit="users", metrics=metrics, chance=luck, baselines={}, intervals={}
    )
    return check_chance(facts).passed


def test_the_gate_turns_away_random_lists_and_lets_a_weak_model_pass():
    random, luck = np.random.default_rng(0), chance(np.full(400, 100.0))
    assert luck["mean"] == pytest.approx(sum(1 / math.log2(rank + 1) for rank in range(1, 11)) / 100)

    def passes(worst_rank):
        metrics = TargetRanks(random.integers(1, worst_rank + 1, 400).astype(float), np.arange(400)).means(
            ["ndcg@10"]
        )
        return beats_chance(metrics, luck, 400)

    assert sum(passes(100) for _ in range(1000)) <= 15
    assert sum(passes(50) for _ in range(1000)) >= 950


def test_chance_for_several_targets_is_what_shuffled_lists_reach():
    random = np.random.default_rng(0)
    sizes = random.integers(1, 6, 100)
    is_target, lists = np.arange(50) < sizes[:, None], np.arange(100).repeat(sizes)
    shuffled = (random.random((100, 50)).argsort(1)[is_target] + 1.0 for _ in range(2000))
    scores = np.array([TargetRanks(ranks, lists).per_list("ndcg@10").mean() for ranks in shuffled])
    expected = {"mean": scores.mean(), "ceiling": np.quantile(scores, 0.995)}
    assert chance_of_sets(sizes / 50, sizes) == pytest.approx(expected, rel=0.05)


def test_no_reachable_target_is_no_better_than_chance():
    assert not beats_chance({"ndcg@10": 0.0}, chance(np.full(5, np.inf)), 5)
