"""`status`, `promote`, `rollback` and `gc`: the commands that look after the champion and the store."""

from dataclasses import asdict
from typing import Any

from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.config.project import Project
from rec_pipeline.errors import InputError
from rec_pipeline.steps.alerts import staleness
from rec_pipeline.steps.dates import today
from rec_pipeline.steps.promotion import promote_by_hand, roll_back
from rec_pipeline.steps.report import PAGE
from rec_pipeline.steps.retention import collect, find_garbage
from rec_pipeline.steps.torchrun import run_ranks
from rec_pipeline.storage import files
from rec_pipeline.storage.champion import Succession
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.storage.store import Store

_VERDICTS_SHOWN = 10


def store_status(project: Project) -> dict[str, Any]:
    store = Store(project.store)
    if not files.list_names(store.uri):
        raise InputError(f"There is no store at {store.uri}.")
    succession = Succession.read(store)
    history = [entry.model_dump(mode="json", exclude={"format"}) for entry in succession.entries]
    reports = {one.manifest.recipe.inputs.get("champion"): one.file(PAGE) for one in store.all("report")}
    champion = succession.champion
    return {
        "champion": history[-1] if history else None,
        "bundle": store.location("bundle", champion.bundle) if champion else None,
        "recommendations": current_lists(store) if published(store) else None,
        "stale": staleness(champion, project, today()),
        "history": history,
        "verdicts": [
            {
                "checkpoint": verdict.manifest.recipe.inputs["checkpoint"],
                "report": reports.get(verdict.version),
            }
            | {name: verdict.facts[name] for name in ("last_day", "passed", "reason")}
            for verdict in store.all("champion")[-_VERDICTS_SHOWN:]
        ],
    }


def promote_version(project: Project, version: str) -> dict[str, Any]:
    store = Store(project.store)
    with showing_progress():
        promote_by_hand(store, project, version, run_ranks)
    return store_status(project)


def go_back(project: Project) -> dict[str, Any]:
    store = Store(project.store)
    with showing_progress():
        roll_back(store, project, run_ranks)
    return store_status(project)


def collect_garbage(project: Project, dry_run: bool) -> dict[str, Any]:
    store = Store(project.store)
    garbage = (find_garbage if dry_run else collect)(store, project.retention)
    return {
        "dry_run": dry_run,
        "bytes": sum(one.bytes for one in garbage),
        "removed": list(map(asdict, garbage)),
    }
