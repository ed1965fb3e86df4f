"""Exporting a module to ONNX, and checking the file's outputs against torch's."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

from rec_pipeline.errors import PipelineError

_TOLERANCE = 1e-3
"""The largest allowed error, as a share of the output's largest element."""

Arrays = Mapping[str, np.ndarray]


def export_checked(
    module: nn.Module,
    traced: Arrays,
    outputs: Sequence[str],
    first_axis: str,
    axes: Mapping[str, Mapping[int, str]],
    path: Path,
    checked: Arrays,
    expected: np.ndarray,
) -> float:
    """Exports the module, and returns onnxruntime's largest error in the first output on `checked`.

    The first axis of each input and output is dynamic, unless `axes` names others. Weights that would take
    the file past 2 GiB go to files beside it.
    """
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracing exporter takes a fraction of a second, where torch's newer one takes many.
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, traced.values())),
            str(path),
            dynamo=False,
            input_names=list(traced),
            output_names=list(outputs),
            dynamic_axes={name: axes.get(name, {0: first_axis}) for name in (*traced, *outputs)},
        )
    onnxruntime.disable_telemetry_events()
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        error = float(np.abs(session.run(None, dict(checked))[0] - expected).max())
    except Exception as failure:  # onnxruntime's errors have no base of their own.
        raise PipelineError(
            f"{path.name} does not run on other inputs than it was traced with. Tracing freezes loops, "
            f"branches and sizes that come from len() instead of shape. {failure}"
        ) from None
    if not error <= _TOLERANCE * np.abs(expected).max():
        raise PipelineError(f"{path.name} differs from the model in torch by {error:.3g}.")
    return error
