"""`init`: a first project file, and what a run would make of it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rec_pipeline.cli.inspection import Inspection, inspect_events
from rec_pipeline.cli.inspection_view import describe_counts, print_section
from rec_pipeline.cli.options import Source
from rec_pipeline.cli.project_template import project_file
from rec_pipeline.cli.rehearsal import rehearse
from rec_pipeline.cli.terminal import complain, out, showing_progress
from rec_pipeline.config.project import Project
from rec_pipeline.data.events import Events, SchemaError
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.dataset import read_events
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import TASKS, open_pipeline


def write_project_file(source: Source, path: Path) -> dict[str, Any]:
    """Never overwrites. Paths below the file's folder are written relative to it, so that it can move."""
    exists = InputError(f"{path} exists. Remove it, or name another file with -c.")
    if path.exists():
        raise exists
    with showing_progress(), files.scratch_folder() as folder:
        project, events, inspection = _read(source.load(), Store(str(folder)))
        pipeline = open_pipeline(project, events.store)
        rehearsal = rehearse(pipeline, events, _without_periods(source, project))
    warnings = inspection.warnings + rehearsal.warnings
    for warning in warnings:
        if not (
            inspection.catalogue and warning in inspection.catalogue.warnings
        ):  # A run's check logs these.
            complain("Warning", warning)
    traits = rehearsal.traits | inspection.traits
    if not files.create(
        str(path), project_file(_portable(rehearsal.project, path), inspection, traits).encode()
    ):
        raise exists
    return {
        "file": str(path.absolute()),
        **inspection.to_json(),
        "warnings": warnings,
        "description": describe_counts(inspection),
        "traits": traits,
        "obstacles": rehearsal.obstacles,
    }


def show_start(result: Mapping[str, Any], path: Path) -> None:
    out.print(result["description"], "", sep="\n", soft_wrap=True)
    if result["traits"]:
        print_section(out, "The log has", result["traits"])
    for obstacle in result["obstacles"]:
        out.print(obstacle, style="red", soft_wrap=True)
    run = "rec-pipeline run" if path == Path("pipeline.yaml") else f"rec-pipeline run -c {path}"
    step = "Change it, or the log, before you go on." if result["obstacles"] else f"Next: {run}"
    out.print(f"Wrote {path}. {step}", soft_wrap=True)


def _read(given: Project, store: Store) -> tuple[Project, Events, Inspection]:
    try:
        project = (task := TASKS[given.task.name]).propose(given)
        events = read_events(open_pipeline(project, store))
    except SchemaError as error:
        if "model" in given.model_fields_set:
            raise
        hint = "For impressions add --set model.kind=masknet, and for edges --set model.kind=kge."
        raise SchemaError(f"{error} {hint}") from None
    return project, events, inspect_events(events, task.reader(project))


def _without_periods(source: Source, project: Project) -> Project | None:
    """The project under `leave_one_out`, unless the split is set or another setting rules that out."""
    if "split" not in project.model_fields_set:
        with suppress(InputError):
            return source.plus("split.kind=leave_one_out").load()
    return None


def _portable(project: Project, path: Path) -> Project:
    def relative(uri: str | None) -> str | None:
        return uri and uri.removeprefix(f"{path.absolute().parent}{os.sep}")

    paths = {name: relative(getattr(project.data, name)) for name in ("events", "items", "exclude_users")}
    return project.model_copy(
        update={"store": relative(project.store), "data": project.data.model_copy(update=paths)}
    )
