"""Writing a model's weights in their published form, which `tables.stored` describes."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from rec_pipeline.tables.base import Tables
from rec_pipeline.tables.stored import DENSE, SQUARES, WEIGHTS, block_name
from rec_pipeline.training.snapshots.tensors import blocks


def write_weights(folder: Path, dense: Mapping[str, Tensor], tables: Tables, rank: int) -> None:
    """Writes this rank's shards. Rank 0 also writes the weights that are replicated."""
    contents = {DENSE: dense} if rank == 0 else {}
    for kind, state in ((WEIGHTS, tables.weights()), (SQUARES, tables.optimizer_state())):
        for table, pieces in state.items():
            for at, block in blocks(pieces).items() if rank == 0 or not pieces.replicated else ():
                contents[block_name(kind, table, *at)] = {"weights": block.reshape(len(block), -1)}
    for name, tensors in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _write(folder / name, tensors)


def complete_dense(folder: Path, dense: Mapping[str, Tensor], names: set[str]) -> None:
    """Adds the weights in `names` to the dense file, if this rank has that file."""
    if (path := folder / DENSE).exists():
        _write(path, load(path.read_bytes()) | {name: dense[name] for name in names})


def _write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    path.write_bytes(save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()}))
