import numpy as np
import pytest
import torch

from rec_pipeline.errors import PipelineError
from rec_pipeline.evaluation import ranking
from rec_pipeline.evaluation.lists import TargetRanks, list_metric_names
from rec_pipeline.evaluation.ranking import rank_catalogue
from tests.sequences import sequences


def rank(queries, items, **options):
    return rank_catalogue(queries, items.__getitem__, len(items), **options)


@pytest.mark.parametrize(("tile", "block"), [(7, 7), (16, 100), (10_000, 10**6)])
def test_ranks_and_lists_are_those_of_a_full_sort_for_any_tiling(monkeypatch, tile, block):
    monkeypatch.setattr(ranking, "TILE_ITEMS", tile)
    monkeypatch.setitem(ranking._BLOCK_SCORES, "cpu", block)
    random = np.random.default_rng(0)
    queries, items = random.normal(size=(40, 8)), random.normal(size=(50, 8))
    seen = [random.integers(0, 50, random.integers(0, 12)).tolist() for _ in range(40)]
    targets = random.integers(-1, 50, 40)
    tensors = torch.tensor(queries).float(), torch.tensor(items).float()
    result = rank(*tensors, barred=sequences(seen), k=10, targets=targets)
    for user, scores in enumerate(queries @ items.T):
        order = [item for item in np.argsort(-scores) if item not in seen[user]]
        assert result.items[user].tolist() == order[:10]
        assert result.scores[user] == pytest.approx(scores[order[:10]], abs=1e-5)
        assert result.ranks[user] == (order.index(targets[user]) + 1 if targets[user] in order else np.inf)
    assert 0 < np.isinf(result.ranks).sum() < 20


@pytest.mark.parametrize("value", [0.0, 0.37])
def test_a_constant_model_scores_zero(value):
    queries = torch.randn(300, 64, generator=torch.Generator().manual_seed(0))
    ranks = rank(queries, torch.full((1003, 64), value), targets=np.arange(703, 1003)).ranks
    assert (ranks == 1003).all()
    assert set(TargetRanks(ranks, np.arange(len(ranks))).means(list_metric_names([10])).values()) == {0}


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 1e30])
@pytest.mark.parametrize("side", [0, 1])
def test_scores_that_are_not_finite_raise(bad, side):
    both = [torch.ones(3, 4), torch.ones(5, 4)]
    both[side][2, 1] = bad
    with pytest.raises(PipelineError, match="not finite"):
        rank(*both, targets=np.zeros(3, dtype=int))


def test_a_list_ends_where_the_catalogue_does():
    result = rank(torch.ones(1, 1), torch.tensor([[1.0], [3.0], [2.0]]), barred=sequences([[1]]), k=5)
    assert result.items.tolist() == [[2, 0, -1, -1, -1]]
