"""Reading a number from a GPU without waiting for it."""

import torch
from torch import Tensor


class Readback:
    """The copy to the host starts at once. It is over when the host has next waited, as for the loss."""

    def __init__(self, number: Tensor) -> None:
        self._number = number.detach().to("cpu", non_blocking=True)
        self._copied = torch.cuda.current_stream(number.device).record_event() if number.is_cuda else None

    def read(self) -> float:
        if self._copied:
            self._copied.synchronize()
        return self._number.item()
