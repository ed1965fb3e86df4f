"""DuckDB within a memory limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from rec_pipeline.errors import InputError, PipelineError

_BYTES_PER_THREAD = 256 * 1024**2


@contextmanager
def open_database(memory_limit: int, scratch: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """DuckDB within that much memory. It spills into `scratch`."""
    settings: dict[str, Any] = {
        "memory_limit": f"{memory_limit}B",
        "temp_directory": str(scratch / "spill"),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with duckdb.connect(config=settings) as database:
        [(cores,)] = database.execute("SELECT current_setting('threads')").fetchall()
        database.execute(f"SET threads = {_threads(cores, memory_limit)}")
        database.execute("SET enable_progress_bar = false")
        try:
            yield database
        except duckdb.Error as error:
            raise explain(error) from None


def _threads(cores: int, memory_limit: int) -> int:
    # What each thread has in hand cannot spill, so little memory allows only a few. But a single thread
    # runs out of memory on a grouping that two get through.
    return max(2, min(cores, memory_limit // _BYTES_PER_THREAD))


def explain(error: Exception) -> PipelineError:
    cause = str(error).partition("\n")[0]
    if "Out of Memory" in cause:
        return InputError(
            "The events could not be sorted within data.memory_limit and the free space of the temporary "
            f"folder. Raise that setting, or point TMPDIR at a larger disk. ({cause})"
        )
    return PipelineError(f"The converted events could not be read and sorted: {cause}")
