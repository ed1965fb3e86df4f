"""`init`: a first project file."""

import os
from pathlib import Path
from typing import Any

from rec_pipeline.cli.inspection import inspect_source
from rec_pipeline.cli.options import Source
from rec_pipeline.cli.project_template import project_file
from rec_pipeline.cli.terminal import complain, showing_progress
from rec_pipeline.data.events import SchemaError
from rec_pipeline.errors import InputError
from rec_pipeline.storage import files
from rec_pipeline.tasks.registry import TASKS


def write_project_file(source: Source, path: Path) -> dict[str, Any]:
    """Never overwrites. Paths below the file's folder are written relative to it, so that it can move."""
    exists = InputError(f"{path} exists. Remove it, or name another file with -c.")
    if path.exists():
        raise exists
    task = TASKS[(project := source.load()).task.name]
    try:
        with showing_progress():
            project = task.propose(project)
            inspection = inspect_source(project.data, reader=task.reader(project))
    except SchemaError as error:
        if "model" in project.model_fields_set:
            raise
        hint = "For impressions add --set model.kind=masknet, and for edges --set model.kind=kge."
        raise SchemaError(f"{error} {hint}") from None
    for warning in inspection.warnings + (
        [] if inspection.reject_share.passed else [inspection.reject_share.message]
    ):
        complain("Warning", warning)

    def portable(uri: str | None) -> str | None:
        return uri and uri.removeprefix(f"{path.absolute().parent}{os.sep}")

    paths = {name: portable(getattr(project.data, name)) for name in ("events", "items", "exclude_users")}
    written = project.model_copy(
        update={"store": portable(project.store), "data": project.data.model_copy(update=paths)}
    )
    if not files.create(str(path), project_file(written, inspection).encode()):
        raise exists
    return {"file": str(path.absolute())} | inspection.to_json()
