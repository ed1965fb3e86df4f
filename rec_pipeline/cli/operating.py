"""`status`, `promote`, `rollback`, `verify` and `gc`: looking after champions and stores."""

from dataclasses import asdict
from typing import Any

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.config.project import Project
from rec_pipeline.errors import InputError
from rec_pipeline.steps.alerts import staleness
from rec_pipeline.steps.dates import today
from rec_pipeline.steps.promotion import promote_by_hand, roll_back
from rec_pipeline.steps.recommendations import follow_ranker_by_hand
from rec_pipeline.steps.report import PAGE
from rec_pipeline.steps.retention import collect, find_garbage
from rec_pipeline.steps.torchrun import run_ranks
from rec_pipeline.storage import files
from rec_pipeline.storage.champion import Succession
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.storage.store import Store
from rec_pipeline.storage.verification import verify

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


def all_status(source: Source) -> dict[str, Any]:
    if len(models := source.chosen()) == 1:
        return store_status(source.load())
    return {"models": {name: store_status(model) for name, model in _with_stores(models).items()}}


def promote_version(source: Source, version: str) -> dict[str, Any]:
    project = source.load()
    with showing_progress():
        promote_by_hand(Store(project.store), project, version, run_ranks)
        follow_ranker_by_hand(source.models(), source.model or "", run_ranks)
    return store_status(project)


def go_back(source: Source) -> dict[str, Any]:
    project = source.load()
    with showing_progress():
        roll_back(Store(project.store), project, run_ranks)
        follow_ranker_by_hand(source.models(), source.model or "", run_ranks)
    return store_status(project)


def verify_stores(source: Source) -> dict[str, Any]:
    with showing_progress():
        found = [verify(Store(model.store)) for model in _with_stores(source.chosen()).values()]
    problems = [problem for own in found for problem in own.problems]
    counts = {
        name: sum(getattr(own, name) for own in found)
        for name in ("artifacts", "snapshots", "files", "bytes")
    }
    return {"ok": not problems, **counts, "problems": problems}


def collect_garbage(source: Source, dry_run: bool) -> dict[str, Any]:
    action, models = find_garbage if dry_run else collect, _with_stores(source.chosen()).values()
    garbage = [one for model in models for one in action(Store(model.store), model.retention)]
    return {
        "dry_run": dry_run,
        "bytes": sum(one.bytes for one in garbage),
        "removed": list(map(asdict, garbage)),
    }


def _with_stores(models: dict[str, Project]) -> dict[str, Project]:
    """Less those that have not run yet, unless none has."""
    return {name: model for name, model in models.items() if files.list_names(model.store)} or models
