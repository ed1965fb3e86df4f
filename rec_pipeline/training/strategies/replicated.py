"""The whole dense model on every rank: a single process, DDP, and the dense side of TorchRec."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from rec_pipeline.config.optimization import DenseOptimizer
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.tables.base import Lookup, Pieces
from rec_pipeline.training.batch import Batch
from rec_pipeline.training.strategies.base import ADAM_MOMENTS, frozen_names


def torch_optimizer(settings: DenseOptimizer, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    if settings.kind == "sgd":
        return torch.optim.SGD(groups, lr=settings.rate)
    return torch.optim.AdamW(groups, lr=settings.rate, betas=settings.betas, fused=True)


def blank_moments(parameter: Tensor) -> dict[str, Tensor]:
    """Adam's initial state. Adam creates it lazily in its first step, too late to load a snapshot into."""
    moments = {moment: torch.zeros_like(parameter) for moment in ADAM_MOMENTS}
    return {"step": torch.zeros((), device=parameter.device), **moments}


class Replicated:
    def __init__(
        self, fabric: Fabric, model: nn.Module, groups: list[dict[str, Any]], settings: TrainSettings
    ) -> None:
        self._fabric = fabric
        self._model = model
        self.frozen = frozen_names(model)
        self._clip_norm = settings.clip_norm
        self._trained = [parameter for group in groups for parameter in group["params"]]
        self._wrapped = fabric.strategy.setup_module(model) if fabric.world_size > 1 and groups else model
        self._optimizer = torch_optimizer(settings.optimizer, groups or [{"params": [], "base_lr": 0.0}])
        if settings.optimizer.kind != "sgd":
            self._optimizer.state.update({parameter: blank_moments(parameter) for parameter in self._trained})

    def one_pass(self, last: bool) -> AbstractContextManager[object]:
        if isinstance(self._wrapped, DistributedDataParallel) and not last:
            return self._wrapped.no_sync()
        return nullcontext()

    def forward(self, batch: Batch, lookup: Lookup) -> tuple[Tensor, Any]:
        with self._fabric.autocast():
            return self._wrapped(batch, lookup)

    def backward(self, loss: Tensor) -> None:
        self._fabric.backward(loss)

    def update(self, rate_factor: float) -> Tensor:
        norm = get_total_norm([parameter.grad for parameter in self._trained], foreach=True)
        if self._clip_norm:
            clip_grads_with_norm_(self._trained, self._clip_norm, norm)
        for group in self._optimizer.param_groups:
            group["lr"] = group["base_lr"] * rate_factor
        self._optimizer.step()
        self._optimizer.zero_grad()
        return norm

    def weights(self) -> dict[str, Tensor]:
        return self._model.state_dict()

    def state(self) -> dict[str, Pieces]:
        state = {}
        for name, parameter in self._model.named_parameters():
            if parameter.requires_grad:
                state[f"weights/{name}"] = Pieces.whole(parameter.detach())
            if moments := self._optimizer.state.get(parameter):
                state |= {f"{moment}/{name}": Pieces.whole(moments[moment]) for moment in ADAM_MOMENTS}
        return state

    def restore(self, state: Mapping[str, Pieces], steps: int) -> None:
        for moments in self._optimizer.state.values():  # The other tensors were loaded in place.
            moments["step"].fill_(steps)
