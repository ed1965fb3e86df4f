"""A small network's query for one history, through the bundle's ONNX file."""

from collections.abc import Callable

import numpy as np

from rec_pipeline.config.model import HLLMSettings
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec

QUERY_ENCODER = "query_encoder.onnx"
_LARGEST = 2**20
"""In blocks * length * width**2. ONNX pads every history, so above this torch is the quicker."""

Encoder = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the vectors of a history's latest items, and their ages, to the query."""


def small_encoder(bundle: Artifact) -> Encoder | None:
    """In such a network torch spends most of its time between the operations."""
    model = NetworkSpec.of(bundle.settings).model
    if isinstance(model, HLLMSettings) or model.blocks * model.length * model.width**2 > _LARGEST:
        return None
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
