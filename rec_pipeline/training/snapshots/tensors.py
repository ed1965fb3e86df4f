"""Saving and loading with `torch.distributed.checkpoint`, which can load onto another number of ranks."""

import io
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystem
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import files
from rec_pipeline.tables.base import Pieces

BLOCK_BYTES = 2**25
"""Tensors are written and read in blocks of rows, so that neither needs room for a second copy."""

_METADATA_CLASSES = {
    "torch": {"Size", "float32"},
    "torch.serialization": {"_get_layout"},
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.distributed.checkpoint.metadata": {
        *("ChunkStorageMetadata", "Metadata", "MetadataIndex", "StorageMeta"),
        *("TensorProperties", "TensorStorageMetadata", "_MEM_FORMAT_ENCODING"),
    },
}


def blocks(pieces: Pieces) -> dict[tuple[int, ...], Tensor]:
    """Splits the pieces into views of at most `BLOCK_BYTES`. All column shards are cut at the same rows."""
    rows = max(BLOCK_BYTES // (4 * torch.Size(pieces.shape[1:]).numel()), 1)
    return {
        (offsets[0] + number * rows, *offsets[1:]): block
        for offsets, piece in pieces.held.items()
        for number, block in enumerate(piece.split(rows))
    }


def save(state: Mapping[str, Pieces], folder: Path) -> None:
    """Each rank writes its own pieces to a folder of its own, and rank 0 the index of them all."""
    # No fsync here: moving the files into the store makes them durable.
    writer = _Writer(folder, sync_files=False, per_thread_copy_ahead=0)
    with _first_failure():
        dcp.save({}, storage_writer=writer, planner=_Saving(state), no_dist=not dist.is_initialized())


def load(state: Mapping[str, Pieces], uri: str) -> None:
    """Fills the pieces from a folder in the store that holds the files of all ranks."""
    with _first_failure():
        dcp.load({}, storage_reader=_Reader(uri), planner=_Loading(state), no_dist=not dist.is_initialized())


@contextmanager
def _first_failure() -> Iterator[None]:
    """torch wraps the failures of all ranks in one exception, which hides their types."""
    try:
        yield
    except CheckpointException as wrapped:
        raise next(iter(wrapped.failures.values()))[0] from None


def _chunks(cut: Mapping[tuple[int, ...], Tensor]) -> list[dcp.ChunkStorageMetadata]:
    return [dcp.ChunkStorageMetadata(torch.Size(offsets), block.shape) for offsets, block in cut.items()]


class _Saving(dcp.DefaultSavePlanner):
    def __init__(self, state: Mapping[str, Pieces]) -> None:
        super().__init__(flatten_state_dict=False)
        self._state = state
        self._blocks = {name: blocks(pieces) for name, pieces in state.items()}

    def create_local_plan(self) -> dcp.SavePlan:
        items = [
            dcp.WriteItem(
                MetadataIndex(name, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, TensorProperties(torch.float32), torch.Size(pieces.shape)),
            )
            for name, pieces in self._state.items()
            for chunk in _chunks(self._blocks[name])
        ]
        return dcp.SavePlan(items)

    def lookup_object(self, index: MetadataIndex) -> Tensor:
        return self._blocks[index.fqn][tuple(index.offset or ())]


class _Loading(dcp.DefaultLoadPlanner):
    def __init__(self, state: Mapping[str, Pieces]) -> None:
        super().__init__(flatten_state_dict=False)
        self._state = state

    def create_local_plan(self) -> dcp.LoadPlan:
        assert self.metadata is not None
        items = []
        for name, pieces in self._state.items():
            saved = self.metadata.state_dict_metadata.get(name)
            if not isinstance(saved, dcp.TensorStorageMetadata) or tuple(saved.size) != pieces.shape:
                raise InputError(
                    f"The saved {name} does not fit this placement: row-wise Adagrad keeps one sum for each "
                    "column shard. Go on with the compute.sharding that the run began with."
                )
            items += create_read_items_for_chunk_list(name, saved, _chunks(pieces.held))
        return dcp.LoadPlan(items)

    def lookup_tensor(self, index: MetadataIndex) -> Tensor:
        return self._state[index.fqn].held[tuple(index.offset or ())]


class _Writer(dcp.FileSystemWriter):
    def storage_meta(self) -> None:
        """torch would pickle the folder's `Path`, whose module differs between releases of Python."""


class _StoreFiles(FileSystem):
    def concat_path(self, path: Any, suffix: str) -> str:
        return files.join(path, suffix)

    def create_stream(self, path: Any, mode: str) -> Any:
        return files.open_read(path)


class _MetadataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in ("pathlib", "pathlib._local") and name == "PosixPath":  # In snapshots of release 0.1.0.
            return PurePosixPath
        if name not in _METADATA_CLASSES.get(module, ()):
            raise PipelineError(f"A snapshot's index refers to {module}.{name}, and is not loaded.")
        return super().find_class(module, name)


class _Reader(dcp.FileSystemReader):
    """Reads through the store's own file access. torch loads the tensors with `weights_only`."""

    def __init__(self, uri: str) -> None:
        super().__init__(".")
        self.fs, self.path = _StoreFiles(), uri
        # Read here, because torch turns any failure of `read_metadata` into an assertion.
        self._metadata = _MetadataUnpickler(io.BytesIO(files.read_bytes(files.join(uri, ".metadata")))).load()

    def read_metadata(self, *args: Any, **kwargs: Any) -> dcp.Metadata:
        return self._metadata
