"""The inputs of a ranker as ONNX, which has no ragged tensors."""

import numpy as np
import pyarrow as pa

from rec_pipeline.tasks.ranking.scorer import Scorer


def onnx_inputs(scorer: Scorer, fields: pa.Table) -> dict[str, np.ndarray]:
    """`dense`, `ids/FEATURE`, `weights/FEATURE` and `vectors/FEATURE`. A bag is padded with weights of 0."""
    rows, spec = scorer.encoder.encode(fields), scorer.spec
    inputs = scorer.encoder.inputs(rows)
    named = {"dense": inputs.dense.numpy()} if spec.impressions.dense else {}
    for feature, bags in zip(spec.sparse, scorer.encoder.ragged(rows), strict=True):
        if not feature.declared.multi:
            named[f"ids/{feature.name}"] = bags.ids.astype(np.int64)
            continue
        lengths = np.diff(bags.offsets)
        filled = np.arange(lengths.max(initial=1)) < lengths[:, None]
        ids, weights = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, np.float32)
        ids[filled], weights[filled] = bags.ids, bags.weights
        named |= {f"ids/{feature.name}": ids, f"weights/{feature.name}": weights}
    vectors = zip(spec.impressions.vectors, inputs.vectors, strict=True)
    return named | {f"vectors/{name}": own.numpy() for name, own in vectors}
