"""DeepSpeed's ZeRO: the ranks divide the optimizer's state, the gradients and, at stage 3, the weights.

The engine is driven directly, the same way on a CPU and a GPU, because Fabric's strategy for it refuses
a CPU. Its own checkpoints are pickles tied to the number of ranks, so state goes in and out by
parameter, in the form that the other strategies use.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import deepspeed
import torch
from deepspeed import utils as fragments
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from filelock import FileLock
from lightning_fabric import Fabric
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.cpp_extension import get_default_build_root

from rec_pipeline.config.compute import DeepSpeedSettings
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.errors import InputError
from rec_pipeline.tables.base import Lookup, Pieces
from rec_pipeline.training.batch import Batch
from rec_pipeline.training.strategies.base import ADAM_MOMENTS, frozen_names
from rec_pipeline.training.strategies.replicated import blank_moments, torch_optimizer

log = logging.getLogger(__name__)


class _WithPrecision(nn.Module):
    """The engine switches off an autocast that surrounds it, so Fabric's goes inside."""

    def __init__(self, model: nn.Module, fabric: Fabric) -> None:
        super().__init__()
        self.model = model
        self.autocast = fabric.autocast

    def forward(self, batch: Batch, lookup: Lookup) -> tuple[Tensor, Any]:
        with self.autocast():
            return self.model(batch, lookup)


class Zero:
    def __init__(
        self,
        fabric: Fabric,
        model: nn.Module,
        groups: list[dict[str, Any]],
        settings: TrainSettings,
        zero: DeepSpeedSettings,
    ) -> None:
        if not groups:
            raise InputError("train.groups freezes all dense parameters, so DeepSpeed has nothing to divide.")
        self._fabric = fabric
        self._stage = zero.stage
        self._parameters = dict(model.named_parameters())
        self.frozen = frozen_names(model)
        self._moments = () if settings.optimizer.kind == "sgd" else ADAM_MOMENTS
        self._native = settings.optimizer.kind == "deepspeed_adam"
        if self._native:
            adam = DeepSpeedCPUAdam if zero.offload_optimizer or fabric.device.type == "cpu" else FusedAdam
            with _compiling_alone():
                self._optimizer = adam(groups, lr=settings.optimizer.rate, betas=settings.optimizer.betas)
        else:
            self._optimizer = torch_optimizer(settings.optimizer, groups)
        if fabric.device.type == "cpu":  # Skips a minute's compile of an op that only inference uses.
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self._engine, *_ = deepspeed.initialize(
            model=_WithPrecision(model, fabric),
            optimizer=self._optimizer,
            config=_engine_config(settings, zero),
            dist_init_required=False,
        )
        if self._moments:
            self._make_moments()

    @contextmanager
    def one_pass(self, last: bool) -> Iterator[None]:
        yield
        if not last:
            self._engine.step()  # Only counts the pass.

    def forward(self, batch: Batch, lookup: Lookup) -> tuple[Tensor, Any]:
        return self._engine(batch, lookup)

    def backward(self, loss: Tensor) -> None:
        self._engine.backward(loss, scale_wrt_gas=False)

    def update(self, rate_factor: float) -> Tensor:
        for group in self._optimizer.param_groups:
            group["lr"] = group["base_lr"] * rate_factor
        self._engine.step()
        norm = float(self._engine.get_global_grad_norm())
        return torch.tensor(norm if norm >= 0 else torch.nan)  # The engine reports a non-finite norm as -1.

    def weights(self) -> dict[str, Tensor]:
        return {name: self._gather("weights", parameter) for name, parameter in self._parameters.items()}

    def state(self) -> dict[str, Pieces]:
        """Gathers one parameter at a time, of which each rank keeps only its share of the rows."""
        state = {}
        for name, parameter in self._parameters.items():
            for kind in ("weights", *self._moments) if parameter.requires_grad else ():
                whole = self._gather(kind, parameter)
                rows = self._share(len(whole))
                held = {(rows.start, *[0] * (whole.dim() - 1)): whole[rows].to("cpu", copy=True)}
                state[f"{kind}/{name}"] = Pieces(tuple(whole.shape), held if len(whole[rows]) else {})
        return state

    def restore(self, state: Mapping[str, Pieces], steps: int) -> None:
        for key, pieces in state.items():
            kind, name = key.split("/", 1)
            parameter = self._parameters[name]
            whole = torch.zeros(pieces.shape, device=self._fabric.device)
            for piece in pieces.held.values():
                whole[self._share(len(whole))] = piece
            torch.distributed.all_reduce(whole)
            self._set_in_optimizer(kind, parameter, whole)
            if kind == "weights":
                with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
                    parameter.data.copy_(whole)
        for moments in self._optimizer.state.values():
            moments["step"] = steps if self._native else moments["step"].fill_(steps)
        if isinstance(self._optimizer, DeepSpeedCPUAdam):
            _count_steps(self._optimizer, steps)

    def _set_in_optimizer(self, kind: str, parameter: nn.Parameter, whole: Tensor) -> None:
        if self._stage == 3:  # Its setters for whole tensors fail on a size that the ranks do not divide.
            ranks = self._fabric.world_size
            mine = pad(whole.flatten(), (0, -whole.numel() % ranks)).chunk(ranks)[self._fabric.global_rank]
            if kind == "weights":
                fragments.safe_set_local_fp32_param(parameter, mine)
            else:
                fragments.safe_set_local_optimizer_state(parameter, mine, kind)
        elif kind == "weights":
            fragments.safe_set_full_fp32_param(parameter, whole)
        else:
            fragments.safe_set_full_optimizer_state(parameter, whole, kind)

    def _gather(self, kind: str, parameter: nn.Parameter) -> Tensor:
        if kind != "weights":
            return fragments.safe_get_full_optimizer_state(parameter, kind)
        with deepspeed.zero.GatheredParameters([parameter]):
            return parameter.detach().clone()

    def _share(self, rows: int) -> slice:
        rank, ranks = self._fabric.global_rank, self._fabric.world_size
        return slice(rows * rank // ranks, rows * (rank + 1) // ranks)

    def _make_moments(self) -> None:
        """Creates Adam's state now. DeepSpeed would wait for the first step, too late to resume into it."""
        zero = self._engine.optimizer
        third = self._stage == 3
        partitions = zero.fp32_partitioned_groups_flat if third else zero.single_partition_of_fp32_groups
        for group, flat in enumerate(partitions):
            self._optimizer.state[flat] = blank_moments(flat) | ({"step": 0} if self._native else {})
            if not third:
                fragments.lazy_init_hp_params_optimizer_state(zero.bit16_groups[group], flat, zero.state)


@contextmanager
def _compiling_alone() -> Iterator[None]:
    """Holds a lock while an op compiles, and removes the lock files of builds that were killed.

    torch would wait for those for ever. Ours is freed when its holder dies, so any found under it are stale.
    """
    builds = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or get_default_build_root())
    log.info("Loading DeepSpeed's Adam. The first time, it takes minutes to compile.")
    with ExitStack() as held:
        with suppress(OSError):  # Where nothing can be written, Adam was compiled at installation.
            held.enter_context(FileLock(builds / "rec-pipeline.lock"))
            for mark in (*builds.glob("**/cpu_adam/lock"), *builds.glob("**/fused_adam/lock")):
                mark.unlink()
        yield


def _count_steps(adam: DeepSpeedCPUAdam, steps: int) -> None:
    """Replays empty steps, so that the kernel's running powers of the betas are bit-equal after a resume."""
    betas, blanks = adam.defaults["betas"], torch.zeros(4, 1)
    for step in range(1, steps + 1):
        adam.ds_opt_adam.adam_update(adam.opt_id, step, 0.0, *betas, 1.0, 0.0, True, *blanks)


def _engine_config(settings: TrainSettings, zero: DeepSpeedSettings) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": 1,  # Required, but only the engine's own data loader uses it.
        "gradient_accumulation_steps": settings.accumulation,
        "gradient_clipping": settings.clip_norm or 0.0,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": {
            "stage": zero.stage,
            "offload_optimizer": {"device": "cpu" if zero.offload_optimizer else "none"},
            "reduce_bucket_size": 2**24,
        },
    }
