"""Layers that models share, in the forms that are fastest on each device."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from rec_pipeline.config.train import Precision
from rec_pipeline.evaluation.products import product

Module = TypeVar("Module", bound=nn.Module)

_BAND = 32
_MOST_SPANS = 65_535
"""The largest second dimension of a CUDA grid."""


class Projection(nn.Linear):
    """A linear layer without a bias, for inputs of shape `[rows, inputs]`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        return product(states, self.weight)


class Dropout(nn.Module):
    """Dropout that draws one random byte for each element: five times as fast as torch's on a CPU."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.dropped = round(share * 256)

    def forward(self, states: Tensor) -> Tensor:
        if not self.training or not self.dropped:
            return states
        if states.device.type != "cpu" or torch.compiler.is_compiling():
            return nn.functional.dropout(states, self.dropped / 256)
        words = torch.empty(-(-states.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.uint8)[: states.numel()].view(states.shape)
        return states * draws.ge_(self.dropped).to(states.dtype).mul_(256 / (256 - self.dropped))


class Spans(NamedTuple):
    """Sequences that lie end to end, for flash attention. It needs no mask, and no plan for each shape."""

    bounds: Tensor
    """int32 `[sequences + 1]`: where each starts, and where the last ends."""
    longest: int

    def fit(self, dtype: torch.dtype, head_size: int) -> bool:
        """Whether the kernel takes them."""
        sizes_fit = head_size % 8 == 0 and head_size <= 128 and len(self.bounds) <= _MOST_SPANS
        can_run = _is_fast_in_bf16(self.bounds.device) and torch.backends.cuda.is_flash_attention_available()
        return can_run and sizes_fit and dtype == torch.bfloat16

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Causal softmax attention within each sequence, on `[slots, heads, size]`."""
        from torch.nn.attention.varlen import varlen_attn  # Importing it takes a second.

        bounds, longest = self
        mixed = varlen_attn(queries, keys, values, bounds, bounds, longest, longest, window_size=(-1, 0))
        assert isinstance(mixed, Tensor)
        return mixed


def _is_fast_in_bf16(device: torch.device) -> bool:
    """A GPU from Ampere on."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def language_autocast(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    """bf16 for a language model on a GPU. A CPU encodes in fp32, so that all CPUs give the same vectors."""
    if precision != "bf16" or not _is_fast_in_bf16(device):
        return nullcontext()
    avoid_attention_plans()
    return torch.autocast(device.type, torch.bfloat16)


def avoid_attention_plans() -> None:
    """cuDNN plans attention anew for every shape, and packed batches come in many. torch's kernels do not."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Softmax attention on `[rows, heads, width, size]`, with `bias` as `[rows, width, width]`."""
    if queries.device.type == "cpu" and queries.dtype == torch.bfloat16:
        # Two plain products take a third of the time of the CPU's fused kernel in bf16.
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
        return scores.add_(bias.unsqueeze(1)).softmax(-1) @ values
    return scaled_dot_product_attention(queries, keys, values, attn_mask=bias.unsqueeze(1))


def attend_causally(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """`attend` for a causal `bias`. Inference on a CPU works in bands, and skips most masked keys."""
    if torch.is_grad_enabled() or torch.jit.is_tracing() or not queries.is_cpu or len(queries) == 1:
        return attend(queries, keys, values, bias)
    bands = []
    for start in range(0, queries.shape[2], _BAND):
        own, seen = slice(start, start + _BAND), slice(start + _BAND)
        bands.append(attend(queries[:, :, own], keys[:, :, seen], values[:, :, seen], bias[:, own, seen]))
    return torch.cat(bands, 2)


def compute_dtype(device: torch.device) -> torch.dtype:
    """The autocast dtype if autocast is on, and otherwise fp32."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32


def start_in_half(weight: Tensor, half: int) -> None:
    """Zeroes the weights outside one half of the outputs: 0 for HLLM's items, and 1 for its queries.

    All scores then start at zero. Random scores are worse than chance, and training's quickest fix is to
    give all items the same vector, from which a tower is slow to recover.
    """
    weight.detach().chunk(2)[1 - half].zero_()


def restore(build: Callable[[], Module], weights: Mapping[str, Tensor], device: torch.device) -> Module:
    """Builds a module for inference. It takes the tensors that it needs from `weights`, without copying."""
    with torch.random.fork_rng(devices=[]):  # Initialization must not advance the caller's generator.
        module = build()
    module.load_state_dict({name: weights[name] for name in module.state_dict()}, assign=True)
    return module.to(device).eval()
