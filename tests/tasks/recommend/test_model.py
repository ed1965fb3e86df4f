from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, layer_norm, scaled_dot_product_attention

from rec_pipeline.config.model import SASRecSettings
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.tables.base import Lookup
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.network import retriever
from rec_pipeline.tasks.recommend.sources.network.collate import Collate
from rec_pipeline.tasks.recommend.sources.network.model import RetrievalModel
from rec_pipeline.tasks.recommend.sources.network.negatives import Negatives
from rec_pipeline.tasks.recommend.sources.network.packing import Packing
from rec_pipeline.tasks.recommend.sources.network.retriever import Retriever
from rec_pipeline.tasks.recommend.sources.network.source import NetworkSource
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.training import layers, losses
from rec_pipeline.training.layers import Dropout
from tests.sequences import sequences, share_of

ITEMS, CPU = 40, torch.device("cpu")
RANDOM = np.random.default_rng(0)
HISTORIES = [RANDOM.integers(0, ITEMS, length).tolist() for length in RANDOM.integers(2, 30, 25)]


@pytest.fixture(params=[("plain", "dot", 1), ("plain", "dot", 2), ("ligr", "cosine", 2)])
def settings(request):
    torch.manual_seed(0)
    block, similarity, heads = request.param
    variant = {"block": block, "similarity": {"kind": similarity}, "loss": {"kind": "softmax"}}
    return SASRecSettings(width=8, heads=heads, length=12, dropout=0, **variant)


def textbook_scores(model, settings, table, history):
    if settings.similarity.kind == "dot":
        return textbook_states(model, settings, table[history]) @ table.T
    states = textbook_states(model, settings, table[history] / table[history].norm(dim=1)[:, None])
    return settings.similarity.scale * torch.cosine_similarity(states[:, None], table[None], dim=2)


def textbook_states(model, settings, vectors):
    """One history, without packing, through torch's own attention."""
    encoder, size = model.encoder, len(vectors)
    states = vectors * encoder.input_scale + encoder.positions[:size].flip(0)
    future = torch.ones(size, size, dtype=torch.bool).triu(1)
    for block in encoder.blocks:
        attention = torch.nn.MultiheadAttention(settings.width, settings.heads, bias=False)
        attention.in_proj_weight = block.attention.layer.project.weight
        attention.out_proj.weight = block.attention.layer.output.weight
        for branch in (block.attention, block.feed_forward):
            x, layer = (
                layer_norm(states, [settings.width], branch.norm.weight, branch.norm.bias),
                branch.layer,
            )
            if branch is block.attention:
                change = attention(x, x, x, attn_mask=future)[0]
            elif settings.block == "ligr":
                change = layer.down(layer.switch(x) * layer.switch(x).sigmoid() * layer.up(x))
            else:
                change = layer.down(layer.up(x).clamp_min(0))
            states = states + change * (branch.gate(states).sigmoid() if settings.block == "ligr" else 1)
    return encoder.norm(states)


def collate_of(settings, rank=0, ranks=1, **train):
    negatives = Negatives(settings.loss, np.ones(ITEMS))
    return Collate(NetworkSpec(model=settings), TrainSettings(**train), negatives, rank, ranks)


def step_of(settings, histories, rank=0, ranks=1, **train):
    return collate_of(settings, rank, ranks, **train)(*share_of(sequences(histories), rank, ranks))


def best_three(model, vectors, histories):
    source = NetworkSource(Retriever(model, vectors.__getitem__, ITEMS, CPU), np.arange(ITEMS))
    return source.candidates(Query(sequences(histories), np.zeros(len(histories), int), ItemRules(False)), 3)


def loss_of(model, table, step):
    lookup = Lookup(step.lookups, {"item": table[step.lookups["item"]]}, {})
    return sum(model(part, lookup)[0] for part in step.parts)


@pytest.mark.parametrize(("negatives", "log_q"), [(None, False), (15, False), (15, True)])
def test_loss_and_gradients_are_those_of_each_history_alone(settings, negatives, log_q, monkeypatch):
    """No position sees the future or a neighbour, padding changes nothing, and no target rivals itself."""
    monkeypatch.setitem(losses._CHUNK_LOGITS, "cpu", 1)
    monkeypatch.setattr(losses, "_LEAST_CHUNK_ROWS", 50)
    if negatives:
        settings = SASRecSettings(
            **settings.model_dump() | {"loss": {"kind": "sampled_softmax", "negatives": 15, "log_q": log_q}}
        )
    model, table = (
        RetrievalModel(NetworkSpec(model=settings)),
        torch.randn(ITEMS, 8).mul(0.3).requires_grad_(),
    )
    step = step_of(settings, HISTORIES)
    rivals = step.lookups["item"][step.parts[0].candidates]
    assert len(set(rivals.tolist())) == (negatives or ITEMS)

    expected = 0
    for window in (torch.tensor(history[-13:]) for history in HISTORIES):
        competing = torch.isin(torch.arange(ITEMS), rivals) | (torch.arange(ITEMS) == window[1:, None])
        logits = textbook_scores(model, settings, table, window[:-1])
        if log_q:
            logits = logits + np.log(ITEMS / negatives) * (torch.arange(ITEMS) != window[1:, None])
        expected += cross_entropy(logits.masked_fill(~competing, -torch.inf), window[1:], reduction="sum")
    ours, parameters = loss_of(model, table, step), [table, *model.parameters()]
    assert step.targets == sum(min(len(history) - 1, 12) for history in HISTORIES)
    torch.testing.assert_close(ours, expected)
    for mine, theirs in zip(
        *(torch.autograd.grad(loss, parameters) for loss in (ours, expected)), strict=True
    ):
        assert mine.abs().max() > 0
        torch.testing.assert_close(mine, theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("sampling", ["uniform", "in_batch"])
@pytest.mark.parametrize("histories", [HISTORIES, HISTORIES[:1]])
def test_ranks_and_passes_share_a_batch_out_exactly(settings, histories, sampling):
    loss = {"kind": "sampled_softmax", "negatives": 15, "sampling": sampling}
    settings = SASRecSettings(**settings.model_dump() | {"loss": loss})
    model, table = RetrievalModel(NetworkSpec(model=settings)), torch.randn(ITEMS, 8)
    shares = [step_of(settings, histories, rank, 3, accumulation=2, window="random") for rank in range(3)]
    whole = step_of(settings, histories, window="random")
    assert [len(share.parts) for share in shares] == [2, 2, 2]
    assert sum(share.targets for share in shares) == whole.targets
    total = sum(loss_of(model, table, share) for share in shares)
    torch.testing.assert_close(total, loss_of(model, table, whole))


def test_attention_by_the_bounds_of_histories_equals_that_by_the_mask(settings, monkeypatch):
    """Flash attention needs a GPU, so torch's plain attention on each span stands in for the kernel."""
    calls = []

    def by_spans(queries, keys, values, bounds, key_bounds, longest, longest_keys, window_size):
        assert bounds.dtype == torch.int32 and (bounds[0], bounds[-1]) == (0, len(queries))
        assert 0 < bounds.diff().min() <= bounds.diff().max() <= longest and window_size == (-1, 0)
        calls.append(len(bounds))
        heads = [part.transpose(0, 1) for part in (queries, keys, values)]
        spans = [[part[:, start:stop] for part in heads] for start, stop in pairwise(bounds)]
        return torch.cat([scaled_dot_product_attention(*own, is_causal=True) for own in spans], 1).transpose(
            0, 1
        )

    model, table = RetrievalModel(NetworkSpec(model=settings)), torch.randn(ITEMS, 8)
    step = step_of(settings, HISTORIES, accumulation=2)
    masked = loss_of(model, table, step)
    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", by_spans)
    monkeypatch.setattr(layers.Spans, "fit", lambda *_: True)
    torch.testing.assert_close(loss_of(model, table, step), masked)
    assert len(calls) == 2 * settings.blocks


def test_random_windows_reach_every_part_of_a_long_history(settings):
    collate = collate_of(settings, window="random")
    steps = [collate(*share_of(sequences([range(16)]), epoch=epoch)) for epoch in range(40)]
    windows = {tuple(step.lookups["item"][step.parts[0].targets].tolist()) for step in steps}
    assert windows == {tuple(range(first, first + 12)) for first in (1, 2, 3, 4)}


@pytest.mark.parametrize("slots", [12, 4096])
def test_scoring_uses_the_trained_encoder_in_any_chunks(settings, slots, monkeypatch):
    monkeypatch.setitem(retriever._CHUNK_SLOTS, "cpu", slots)
    model, table = RetrievalModel(NetworkSpec(model=settings)), torch.randn(ITEMS, 8)
    with_unknown_items = [[-1], *([-1, *history, -1] for history in HISTORIES)]
    result = best_three(model, model.items(table, None), with_unknown_items)
    assert result.items[0].tolist() == [-1, -1, -1]
    for history, scores in zip(HISTORIES, result.scores[1:], strict=True):
        expected = textbook_scores(model, settings, table, history[-12:])[-1].topk(3).values
        assert scores == pytest.approx(expected.tolist(), abs=1e-4)


def test_packing_leaves_little_padding():
    lengths = np.minimum(np.random.default_rng(0).geometric(1 / 60, 256), 200)
    packing = Packing.of_histories(lengths, 200)
    assert (packing.arrange(np.ones(lengths.sum()), 0).sum(), packing.width) == (lengths.sum(), 200)
    assert lengths.sum() / (packing.rows * packing.width) > 0.97


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.25), torch.ones(999, 101)
    assert float((dropout(ones) == 0).float().mean()) == pytest.approx(0.25, abs=0.01)
    assert float(dropout(ones).mean()) == pytest.approx(1, abs=0.01)
    assert torch.equal(dropout.eval()(ones), ones)


def test_scoring_long_histories_gives_the_textbooks_queries(settings):
    settings = settings.model_copy(update={"length": 80})
    model, table = RetrievalModel(NetworkSpec(model=settings)).eval(), torch.randn(ITEMS, settings.width)
    table /= table.norm(dim=1, keepdim=True)
    histories = [np.random.default_rng(size).integers(0, ITEMS, size).tolist() for size in (80, 70, 33, 9, 1)]
    ranking = best_three(model, table, histories)
    for history, scores in zip(histories, ranking.scores, strict=True):
        expected = textbook_scores(model, settings, table, history)[-1].topk(3).values
        assert scores == pytest.approx(expected.tolist(), abs=1e-4)
