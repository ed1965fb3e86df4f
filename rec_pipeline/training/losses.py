"""Losses that score a target against negatives shared by the batch: the catalogue, or a sample of it."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from rec_pipeline.training.layers import compute_dtype

_CHUNK_LOGITS = {"cpu": 2**19, "cuda": 2**26}
"""Logits in one chunk. On a CPU, a chunk fits in the cache."""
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


def gbce_loss(inputs: LossInputs, catalogue: int, calibration: float) -> Tensor:
    """The summed gBCE loss. The smaller the sampled share of items, the less the positive term weighs."""
    negatives = len(inputs.candidates)
    sampled = min(negatives / max(catalogue - 1, 1), 1.0)
    beta = calibration * (sampled - 1) + 1
    logits = pad(inputs.queries @ inputs.candidates.T, (0, 1), value=-_CERTAIN).float()
    negative_terms = softplus(logits.scatter(1, inputs.clashes.unsqueeze(1), -_CERTAIN)).sum(1)
    positives = (inputs.queries * inputs.targets).sum(1).float()
    return ((beta * softplus(-positives) + negative_terms) * inputs.real).sum()


def softmax_loss(inputs: LossInputs) -> Tensor:
    """The sum of the cross-entropies, in fp32."""
    positives, bias = (inputs.queries * inputs.targets).sum(1), None
    dtype = compute_dtype(positives.device)
    if isinstance(inputs.log_q, Tensor):
        bias = -inputs.log_q.to(dtype)
    else:
        positives = positives + inputs.log_q  # Same as subtracting it from every candidate's logit.
    positives = positives.masked_fill(~inputs.real, _CERTAIN)
    with torch.autocast(positives.device.type, enabled=False):
        queries = inputs.queries.to(dtype)
        return _ChunkedSoftmax.apply(queries, inputs.candidates, positives, inputs.clashes, bias)


class _ChunkedSoftmax(torch.autograd.Function):
    """Computes the gradients chunk by chunk in the forward pass, so the full logits are never in memory."""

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
            negatives = candidates.expand(len(lanes), -1, -1)
            logits = (
                torch.bmm(lanes, negatives.mT) if bias is None else torch.baddbmm(bias, lanes, negatives.mT)
            )
            logits.view(-1).index_fill_(0, cells[chunk], -torch.inf)  # `scatter_` would copy bf16 to fp32.
            logits[:, :, count:] = -torch.inf
            logits[:, :, -1] = positives[chunk].view(len(lanes), -1)
            shares = torch.softmax(logits, 2, out=logits)
            chances[chunk] = shares[:, :, -1].flatten()
            torch.bmm(shares, negatives, out=to_queries[chunk].view(lanes.shape))
            for lane_gradient in torch.bmm(shares.mT, lanes):
                to_candidates += lane_gradient
        ctx.save_for_backward(to_queries, to_candidates[:count], chances - 1)
        return -chances.clamp_min(torch.finfo(torch.float32).tiny).log().sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (*(gradient * scale for gradient in ctx.saved_tensors), None, None)


def _lanes(queries: Tensor) -> Tensor:
    """Reshapes to `[lanes, rows, width]`, one lane for each thread, so logits stay in the core's cache.

    Each lane needs its own gradient for the candidates. If those would outgrow the logits, there is one lane.
    """
    rows, width = queries.shape
    threads = torch.get_num_threads() if queries.is_cpu and queries.dtype == torch.float32 else 1
    return queries.view(math.gcd(rows, threads) if threads * width <= rows else 1, -1, width)
