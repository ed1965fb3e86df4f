"""Whether a model that scores by dot products is learning, judged from one batch."""

import math

import torch

from rec_pipeline.errors import DivergedError
from rec_pipeline.training.losses import LossInputs

_SAMPLE_LOGITS = 2**21
_LEAST_SPREAD = 0.01


@torch.no_grad()
def diagnose(inputs: LossInputs) -> dict[str, float]:
    """The loss relative to that of random scores, and top-k accuracy with its lift over random scores."""
    _refuse_collapse(inputs.candidates)
    negatives = len(inputs.candidates)
    sample = inputs.real.nonzero().squeeze(1)
    if not len(sample):
        return {}
    sample = sample[:: -(-len(sample) * negatives // _SAMPLE_LOGITS)]
    queries = inputs.queries[sample].float()
    positives = (queries * inputs.targets[sample]).sum(1, keepdim=True)
    logits = torch.cat([queries @ inputs.candidates.T, positives], 1)
    logits.scatter_(1, inputs.clashes[sample, None], -torch.inf)[:, -1:] = positives
    ranks = (logits >= positives).sum(1)
    figures = {"loss_over_chance": float(-logits.log_softmax(1)[:, -1].mean()) / math.log(negatives + 1)}
    for k in (1, 5, 10, 50, 100):
        if k <= negatives:
            figures[f"top_{k}"] = float((ranks <= k).float().mean())
            figures[f"top_{k}_lift"] = figures[f"top_{k}"] * (negatives + 1) / k
    return figures


def _refuse_collapse(items: torch.Tensor) -> None:
    if len(items) > 1 and (items - items.mean(0)).norm() <= _LEAST_SPREAD * items.norm():
        raise DivergedError(
            "The item vectors have collapsed: they are all nearly the same, so the model cannot tell items "
            "apart. Lower train.table_optimizer.rate or train.optimizer.rate."
        )
