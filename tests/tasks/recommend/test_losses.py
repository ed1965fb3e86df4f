import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, logsigmoid

from rec_pipeline.config.losses import SampledSoftmax
from rec_pipeline.config.model import SASRecSettings
from rec_pipeline.tasks.recommend.sources.network.model import QueryModel
from rec_pipeline.tasks.recommend.sources.network.negatives import Negatives
from rec_pipeline.tasks.recommend.sources.network.packing import Packing
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.training import losses
from rec_pipeline.training.losses import LossInputs, gbce_loss, softmax_loss

COUNTS = np.array([0, 400, 200, 100, 50, 25, 0, 12, 6, 3])


def loss_inputs(log_q=0.0):
    """The first query's target is also the third candidate, and the last query is padding."""
    torch.manual_seed(0)
    vectors = (torch.randn(rows, 4, requires_grad=True) for rows in (3, 3, 5))
    return LossInputs(*vectors, torch.tensor([2, 5, 5]), torch.tensor([True, True, False]), log_q)


def assert_same_with_gradients(ours, expected, of):
    torch.testing.assert_close(ours, expected)
    leaves = [of.queries, of.targets, of.candidates]
    torch.testing.assert_close(torch.autograd.grad(ours, leaves), torch.autograd.grad(expected, leaves))


@pytest.mark.parametrize("t", [0, 0.75, 1])
def test_gbce_follows_the_formula(t):
    given, alpha = loss_inputs(), 5 / (101 - 1)
    beta = alpha * (t * (1 - 1 / alpha) + 1 / alpha)
    expected = sum(
        -beta * logsigmoid(given.queries[n] @ given.targets[n])
        - logsigmoid(-given.candidates[rivals] @ given.queries[n]).sum()
        for n, rivals in enumerate([[0, 1, 3, 4], [0, 1, 2, 3, 4]])
    )
    assert_same_with_gradients(gbce_loss(given, 101, t), expected, given)


def test_each_negative_is_corrected_by_its_own_chance():
    given = loss_inputs(torch.tensor([0.9, 0.5, 0.2, 0.1, 0.01]).log())
    rivals = given.queries @ given.candidates.T - given.log_q
    logits = torch.cat([(given.queries * given.targets).sum(1, True), rivals], 1)[:2].clone()
    logits[0, 3] = -torch.inf
    expected = cross_entropy(logits, torch.tensor([0, 0]), reduction="sum")
    assert_same_with_gradients(softmax_loss(given), expected, given)


@pytest.mark.parametrize("threads", [1, 2, 3, 4])
def test_the_softmax_is_the_same_however_threads_share_its_chunks(threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setitem(losses._CHUNK_LOGITS, "cpu", 1)
    torch.manual_seed(0)
    vectors = (torch.randn(rows, 4, requires_grad=True) for rows in (300, 300, 16))
    given = LossInputs(*vectors, torch.randint(17, (300,)), torch.rand(300) < 0.9, torch.rand(16).log())
    rivals = given.queries @ given.candidates.T - given.log_q
    rivals = rivals.masked_fill(torch.arange(16) == given.clashes[:, None], -torch.inf)
    logits = torch.cat([(given.queries * given.targets).sum(1, True), rivals], 1)
    assert_same_with_gradients(softmax_loss(given), -logits.log_softmax(1)[given.real, 0].sum(), given)


@pytest.mark.parametrize("sampling", ["uniform", "popularity", "in_batch"])
def test_log_q_is_how_often_an_item_really_is_a_candidate(sampling):
    negatives, random = (
        Negatives(SampledSoftmax(negatives=6, sampling=sampling), COUNTS),
        np.random.default_rng(0),
    )
    drawn, claimed = np.zeros(10), np.zeros(10)
    for _ in range(3000):
        targets = random.choice(10, 9, p=COUNTS / COUNTS.sum())
        items, log_q = negatives.draw(targets, random)
        assert len(set(items)) == len(items) and (sampling != "in_batch" or set(items) <= set(targets))
        drawn[items] += 1 / 3000
        claimed[items] = np.exp(log_q)
    assert drawn == pytest.approx(claimed, abs=0.03) and not drawn[COUNTS == 0].any()
    uncorrected = Negatives(SampledSoftmax(negatives=6, sampling=sampling, log_q=False), COUNTS)
    assert uncorrected.draw(targets, random)[1] == 0


@torch.no_grad()
def test_a_learned_scale_starts_at_the_usual_temperature_and_stays_between_1_and_100():
    model = QueryModel(NetworkSpec(model=SASRecSettings(similarity={"kind": "cosine", "scale": "learned"})))
    packed = Packing.of_histories(np.array([1]), 1).packed()
    for change, scale in ((0, 1 / 0.07), (10, 100), (-20, 1)):
        model.log_scale += change
        assert float(model.queries(torch.ones(1, 64), packed).norm()) == pytest.approx(scale, rel=1e-4)
