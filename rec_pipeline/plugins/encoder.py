"""The base of a sequence encoder that is registered in the entry-point group `rec_pipeline.encoders`."""

from typing import ClassVar

from torch import Tensor, nn

from rec_pipeline.config.model import PluginSettings
from rec_pipeline.tasks.recommend.sources.network.packing import Packed

__all__ = ["Encoder", "Packed", "PluginSettings"]


class Encoder(nn.Module):
    """A subclass is built with the `PluginSettings`, and with `model.options` as keyword arguments."""

    version: ClassVar[int | str]
    """Change it whenever the code would learn other weights."""
    reads_times: ClassVar[bool] = False
    """Whether it needs `Packed.ages`."""

    def forward(self, items: Tensor, packed: Packed, only: Tensor | None = None) -> Tensor:
        """From item vectors `[slots, width]` to the query after each slot, or after `only` these slots."""
        raise NotImplementedError
