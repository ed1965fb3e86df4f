"""Exercises the native libraries. `doctor` runs this file in a process of its own, which may crash.

Each stage that finishes prints a line of JSON.
"""

import json
import sys


def _torch() -> dict[str, object]:
    import torch

    torch.ones(2, 2).matmul(torch.ones(2, 2))
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0  # It counts under any driver.
    names = [torch.cuda.get_device_name(index) for index in range(count)]
    return {"cuda": torch.version.cuda, "gpus": names}


def _fbgemm() -> dict[str, object]:
    import torch
    from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
        ComputeDevice,
        SplitTableBatchedEmbeddingBagsCodegen,
    )

    if torch.cuda.is_available():
        device, placement = "cuda", (EmbeddingLocation.DEVICE, ComputeDevice.CUDA)
    else:
        device, placement = "cpu", (EmbeddingLocation.HOST, ComputeDevice.CPU)
    table = SplitTableBatchedEmbeddingBagsCodegen([(5, 4, *placement)], device=torch.device(device))
    table.split_embedding_weights()[0].copy_(torch.arange(20.0).reshape(5, 4))
    pooled = table(torch.tensor([1, 3], device=device), torch.tensor([0, 2], device=device)).tolist()
    if pooled != [[16, 18, 20, 22]]:
        raise ArithmeticError(f"rows 1 and 3 were summed to {pooled}")
    return {"device": device}


def _torchrec() -> dict[str, object]:
    import torchrec.distributed  # noqa: F401

    return {}


if __name__ == "__main__":
    for stage in sys.argv[1:]:
        facts = {"torch": _torch, "fbgemm": _fbgemm, "torchrec": _torchrec}[stage]()
        print(json.dumps({"stage": stage, **facts}), flush=True)
