"""Arrays that the workers of one server share through memory-mapped files."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import FileLock

from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import fingerprint

FOLDER_VARIABLE = "REC_PIPELINE_SHARED_FOLDER"
"""`serve` sets it for its workers."""

Arrays = dict[str, np.ndarray]


def shared_arrays(name: str, key: object, make: Callable[[], Arrays]) -> Arrays:
    """The result of `make`, which callers must not change. `key` holds the JSON values that decide it.

    The first worker to ask writes the files, and removes those of the name's earlier key. Whoever has mapped
    those can go on reading them. Outside a server with workers, the arrays stay in this process's memory.
    """
    if root := os.environ.get(FOLDER_VARIABLE):
        arrays = _mapped(Path(root, name), fingerprint(key), make)
    else:
        arrays = make()
    pa.default_memory_pool().release_unused()
    return arrays


def _mapped(home: Path, version: str, make: Callable[[], Arrays]) -> Arrays:
    with FileLock(home.with_suffix(".lock")):
        if not (folder := home / version).exists():
            shutil.rmtree(home, ignore_errors=True)
            with files.scratch_folder(near=str(home)) as draft:
                for name, array in make().items():
                    np.save(draft / f"{name}.npy", array)
                draft.rename(folder)
        return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in sorted(folder.iterdir())}
