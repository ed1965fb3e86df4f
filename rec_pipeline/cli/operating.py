"""`status`, `promote`, `rollback` and `gc`: the commands that look after the champion and the store."""

import logging
from dataclasses import asdict
from typing import Any

from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.config.project import Project
from rec_pipeline.errors import InputError
from rec_pipeline.steps.alerts import staleness
from rec_pipeline.steps.dates import today
from rec_pipeline.steps.promotion import promote_by_hand, roll_back
from rec_pipeline.steps.recommendations import current_lists, publish, published, recommend_all
from rec_pipeline.steps.report import PAGE
from rec_pipeline.steps.retention import find_garbage, remove_garbage
from rec_pipeline.steps.torchrun import run_ranks
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import Succession
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)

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
        _bring_lists_along(store, project, promote_by_hand(store, project, version, run_ranks))
    return store_status(project)


def go_back(project: Project) -> dict[str, Any]:
    store = Store(project.store)
    with showing_progress():
        _bring_lists_along(store, project, roll_back(store))
    return store_status(project)


def _bring_lists_along(store: Store, project: Project, bundle: Artifact) -> None:
    """Under the project's rules. A store alone knows no rules, so then the bundle's own lists come back."""
    before = published(store)
    if not _names_rules(project):
        publish(store)
    if published(store).get("bundle") != bundle.version or _names_rules(project):
        publish(store, recommend_all(store, project, bundle, run_ranks))
    if not _names_rules(project) and before and published(store)["rules"] != before["rules"]:
        log.warning(
            "The lists now follow other allowed, blocked or excluded ids than before. "
            "Run `rec-pipeline promote %s` with the project file to apply today's.",
            bundle.version,
        )


def _names_rules(project: Project) -> bool:
    data, recommend = project.data, project.recommend
    return any((data.events, data.exclude_users, recommend.allow_items, recommend.block_items))


def collect_garbage(project: Project, dry_run: bool) -> dict[str, Any]:
    store = Store(project.store)
    garbage = find_garbage(store, project.retention)
    if not dry_run:
        remove_garbage(store, garbage)
    return {
        "dry_run": dry_run,
        "bytes": sum(one.bytes for one in garbage),
        "removed": list(map(asdict, garbage)),
    }
