"""The code location. Its executor and its default I/O manager are the project's own."""

from pathlib import Path

import dagster as dg

ROOT = Path(__file__).parents[2]


@dg.definitions
def defs() -> dg.Definitions:
    own = dg.Definitions(
        resources={"io_manager": dg.FilesystemIOManager(base_dir=str(ROOT / "data" / "values"))},
        executor=dg.in_process_executor,
    )
    return dg.Definitions.merge(own, dg.load_from_defs_folder(project_root=ROOT))
