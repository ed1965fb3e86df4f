"""The query for one history. It needs no packing, which would double the time."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from rec_pipeline.config.model import HLLMSettings
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.recommend.sources.network.model import QueryModel
from rec_pipeline.tasks.recommend.sources.network.packing import Packed
from rec_pipeline.tasks.recommend.sources.network.spec import QUERY_ENCODER

_LARGEST = 2**20
"""In blocks * length * width**2. ONNX pads every history, so above this torch is the quicker."""

Encoder = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the vectors of a history's latest items, and their ages, to the query."""


def single_encoder(bundle: Artifact, network: QueryModel) -> Encoder:
    """A small network goes through its ONNX file: torch would spend most of the time between operations."""
    model = network.settings
    if isinstance(model, HLLMSettings) or model.blocks * model.length * model.width**2 > _LARGEST:
        return partial(_with_torch, network)
    import onnxruntime  # Only a server pays for it.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(bundle.read(QUERY_ENCODER), options, ["CPUExecutionProvider"])

    def encode(vectors: np.ndarray, ages: np.ndarray) -> np.ndarray:
        inputs = {
            "history": np.zeros((1, model.length, model.width), np.float32),
            "lengths": np.array([len(ages)]),
        }
        inputs["history"][0, -len(ages) :] = vectors
        if model.reads_times:
            inputs["ages"] = np.zeros((1, model.length), np.int64)
            inputs["ages"][0, -len(ages) :] = ages
        return session.run(None, inputs)[0][0]

    return encode


@torch.no_grad()
def _with_torch(network: QueryModel, vectors: np.ndarray, ages: np.ndarray) -> np.ndarray:
    positions = torch.arange(len(ages) - 1, -1, -1).unsqueeze(0)
    packed = Packed(torch.zeros_like(positions), positions, torch.from_numpy(ages[None]))
    return network.queries(torch.from_numpy(vectors), packed, only=positions[0, :1])[0].numpy()
