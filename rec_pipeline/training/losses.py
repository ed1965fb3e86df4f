"""Losses over a target and candidates that a whole batch shares: the catalogue, or a sample of it."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from rec_pipeline.training.layers import compute_dtype

_CHUNK_LOGITS = {"cpu": 2**19, "cuda": 2**26}
"""A CPU's chunk stays in its cache."""
_LEAST_CHUNK_ROWS = 256
_ALIGNED = 16
"""Rows of logits are faster when they fill whole cache lines."""
_CERTAIN = 1e30


@dataclass(frozen=True)
class LossInputs:
    """Each of `n` queries should score its target above all candidates."""

    queries: Tensor
    """`[n, width]`."""
    targets: Tensor
    """`[n, width]`."""
    candidates: Tensor
    """`[m, width]`, of distinct items."""
    clashes: Tensor
    """int64 `[n]`: the candidate that is the query's own target, going by its id, or `m` if none is."""
    real: Tensor
    """bool `[n]`: false for padding, which has no loss and no gradient."""
    log_q: float | Tensor = 0.0
    """The logarithm of the candidates' chance to be drawn, for all or as `[m]`. It corrects their logits."""


def gbce_loss(contest: LossInputs, catalogue: int, calibration: float) -> Tensor:
    """The sum of the binary cross-entropies, with the targets' own weighed less the fewer are sampled."""
    negatives = len(contest.candidates)
    sampled = min(negatives / max(catalogue - 1, 1), 1.0)
    beta = calibration * (sampled - 1) + 1
    logits = pad(contest.queries @ contest.candidates.T, (0, 1), value=-_CERTAIN).float()
    rivals = softplus(logits.scatter(1, contest.clashes.unsqueeze(1), -_CERTAIN)).sum(1)
    positives = (contest.queries * contest.targets).sum(1).float()
    return ((beta * softplus(-positives) + rivals) * contest.real).sum()


def softmax_loss(contest: LossInputs) -> Tensor:
    """The sum of the cross-entropies, in fp32."""
    positives, bias = (contest.queries * contest.targets).sum(1), None
    dtype = compute_dtype(positives.device)
    if isinstance(contest.log_q, Tensor):
        bias = -contest.log_q.to(dtype)
    else:
        positives = positives + contest.log_q  # As good as raising all others.
    positives = positives.masked_fill(~contest.real, _CERTAIN)
    with torch.autocast(positives.device.type, enabled=False):
        queries = contest.queries.to(dtype)
        return _ChunkedSoftmax.apply(queries, contest.candidates, positives, contest.clashes, bias)


class _ChunkedSoftmax(torch.autograd.Function):
    """Takes the gradients chunk by chunk in the forward pass, so that the logits never exist as a whole."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, candidates: Tensor, positives: Tensor, clashes: Tensor, bias: Tensor | None
    ) -> Tensor:
        # Spare candidates are all zeros. The targets' own logits are written into the last one's column.
        count, spare = len(candidates), _ALIGNED - len(candidates) % _ALIGNED
        candidates = pad(candidates, (0, 0, 0, spare))
        bias = None if bias is None else pad(bias, (0, spare))
        to_queries, to_candidates = torch.empty_like(queries), torch.zeros_like(candidates)
        chances = torch.empty_like(positives)
        candidates = candidates.to(queries.dtype)
        size = max(_CHUNK_LOGITS[queries.device.type] // len(candidates), _LEAST_CHUNK_ROWS)
        size += -size % _ALIGNED
        cells = torch.arange(len(queries), device=queries.device) % size * len(candidates) + clashes
        for start in range(0, len(queries), size):
            chunk = slice(start, start + size)
            lanes = _lanes(queries[chunk])
            rivals = candidates.expand(len(lanes), -1, -1)
            logits = torch.bmm(lanes, rivals.mT) if bias is None else torch.baddbmm(bias, lanes, rivals.mT)
            logits.view(-1).index_fill_(0, cells[chunk], -torch.inf)  # `scatter_` would copy bf16 to fp32.
            logits[:, :, count:] = -torch.inf
            logits[:, :, -1] = positives[chunk].view(len(lanes), -1)
            shares = torch.softmax(logits, 2, out=logits)
            chances[chunk] = shares[:, :, -1].flatten()
            torch.bmm(shares, rivals, out=to_queries[chunk].view(lanes.shape))
            for to_rivals in torch.bmm(shares.mT, lanes):
                to_candidates += to_rivals
        ctx.save_for_backward(to_queries, to_candidates[:count], chances - 1)
        return -chances.clamp_min(torch.finfo(torch.float32).tiny).log().sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (*(gradient * scale for gradient in ctx.saved_tensors), None, None)


def _lanes(queries: Tensor) -> Tensor:
    """As `[lanes, rows, width]`. A thread with a lane of its own finds the logits in its core's cache.

    Each lane has a gradient for the candidates, so there are no more than fit into the logits' size.
    """
    rows, width = queries.shape
    threads = torch.get_num_threads() if queries.is_cpu and queries.dtype == torch.float32 else 1
    return queries.view(math.gcd(rows, threads) if threads * width <= rows else 1, -1, width)
