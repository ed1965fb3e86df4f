"""Where the host waits for its device. CUDA says so itself; on a CPU, the operations that would are noted."""

import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rec_pipeline.tables.readback import Readback

CHECK_OF_THE_LOSS = "stepping._agree"

_ON_THE_HOST = ("readback.read", "split_table_batched_embeddings_ops_training.")
"""These read only tensors that stay on the host, such as fbgemm's count of its steps."""
_READING_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def _caller():
    """The innermost function that is neither torch's nor of this file."""
    stack = traceback.extract_stack()
    others = (frame for frame in reversed(stack) if frame.filename != __file__)
    frame = next(frame for frame in others if not {"torch", "warnings.py"} & set(Path(frame.filename).parts))
    return f"{Path(frame.filename).stem}.{frame.name}"


class _Operators(TorchDispatchMode):
    """Notes those whose result, or its shape, the host has to read."""

    def __init__(self, note):
        super().__init__()
        self._note = note

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        if operator.overloadpacket.__name__ in ("index", "index_put", "index_put_"):
            reads = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        else:
            reads = _READING_TAGS & set(operator.tags) and "output_size" not in options
        if reads:
            self._note()
        return operator(*arguments, **options)


class _Copies(TorchFunctionMode):
    """Notes copies between Python's objects and the device."""

    def __init__(self, note):
        super().__init__()
        self._note = note

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__
        indices = arguments[1] if name in ("__getitem__", "__setitem__") else ()
        by_list = any(isinstance(own, list) for own in (indices if isinstance(indices, tuple) else [indices]))
        to_device = name == "new_tensor" or (name == "tensor" and "device" in options)
        if by_list or to_device or name in ("tolist", "numpy", "cpu"):
            self._note()
        return function(*arguments, **options)


@contextmanager
def recording_syncs(device):
    """Yields a list that gets `module.function` for each."""
    syncs, started, start, read = [], {}, Readback.__init__, Readback.read

    def note():
        if not (caller := _caller()).startswith(_ON_THE_HOST if device.type == "cpu" else "readback."):
            syncs.append(caller)

    def starting(readback, number):
        started[readback] = len(syncs)
        start(readback, number)

    def reading(readback):
        if started.get(readback, 0) == len(syncs):  # No wait since its start has made sure of the copy.
            syncs.append(_caller())
        return read(readback)

    with patch.multiple(Readback, __init__=starting, read=reading):
        if device.type == "cpu":
            with _Copies(note), _Operators(note):
                yield syncs
            return
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = lambda message, *_: "called a synchronizing" in str(message) and note()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield syncs
            finally:
                torch.cuda.set_sync_debug_mode("default")
