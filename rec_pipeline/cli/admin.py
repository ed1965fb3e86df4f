"""`status`, `promote`, `rollback`, `verify`, `gc` and `forget`: looking after champions and stores."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.outcomes import stored_outcomes
from rec_pipeline.cli.overrides import load_for
from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.config.project import Project
from rec_pipeline.data.id_list import excluded_users
from rec_pipeline.data.users import UserSet, other_spelling
from rec_pipeline.errors import InputError
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.lifecycle.alerts import staleness
from rec_pipeline.lifecycle.dates import today
from rec_pipeline.lifecycle.erasure import forget, user_columns
from rec_pipeline.lifecycle.promotion import promote_by_hand, roll_back
from rec_pipeline.lifecycle.recommendations import follow_ranker
from rec_pipeline.lifecycle.report import PAGE
from rec_pipeline.lifecycle.retention import collect, find_garbage
from rec_pipeline.storage import files
from rec_pipeline.storage.champion import PromotionLog
from rec_pipeline.storage.current import current_lists, outdated_lists, published
from rec_pipeline.storage.erasures import ErasureLog
from rec_pipeline.storage.store import Store, model_stores
from rec_pipeline.storage.verification import verify
from rec_pipeline.tasks.registry import open_pipeline, open_pipelines

_VERDICTS_SHOWN = 10
_UNFINISHED = "An erasure was interrupted. `rec-pipeline forget`, `gc` or the next run completes it."
_LEFT_AFTER_FORGETTING = (
    "Your own source files still hold their rows, and so do your copies of lists. Runs pass over the rows.",
    "The weights of the present models have learned from them. The next training starts from scratch, "
    "and `gc` removes the old models once retention allows.",
    "A recommender's counts, such as of trending items, include their events until the next night's run. "
    "Older counts go with their models.",
    "Old versions of objects in a bucket that keeps them, backups and Dagster's logs are not touched.",
)


def store_status(project: Project) -> dict[str, Any]:
    store = _existing_store(project)
    promotions = PromotionLog.read(store)
    history = [entry.model_dump(mode="json", exclude={"format"}) for entry in promotions.entries]
    reports = {one.inputs.get("champion"): one.file(PAGE) for one in store.all("report")}
    champion = promotions.champion
    return {
        "champion": history[-1] if history else None,
        "bundle": store.location("bundle", champion.bundle) if champion else None,
        "recommendations": current_lists(store) if published(store) else None,
        "stale": staleness(champion, project, today()),
        "problems": list(
            filter(None, [outdated_lists(store), ErasureLog.read(store).unfinished and _UNFINISHED])
        ),
        "history": history,
        "verdicts": [
            {"checkpoint": verdict.inputs["checkpoint"], "report": reports.get(verdict.version)}
            | VerdictFacts.of(verdict).as_json("last_day", "passed", "reason")
            for verdict in store.all("champion")[-_VERDICTS_SHOWN:]
        ],
        "outcomes": stored_outcomes(store),
    }


def all_status(source: Source) -> dict[str, Any]:
    if len(models := source.chosen()) == 1:
        return store_status(source.load())
    return {"models": {name: store_status(model) for name, model in _with_stores(models).items()}}


def promote_version(source: Source, version: str) -> dict[str, Any]:
    project = load_for("promote", source, version)
    with source.writing("promote"), showing_progress():
        promote_by_hand(open_pipeline(project), version)
        follow_ranker(open_pipelines(source.models()).values(), source.model or "")
    return store_status(project)


def go_back(source: Source) -> dict[str, Any]:
    project = load_for("rollback", source)
    with source.writing("rollback"), showing_progress():
        roll_back(open_pipeline(project))
        follow_ranker(open_pipelines(source.models()).values(), source.model or "")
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
    garbage, models = [], _with_stores(source.chosen()).values()
    with showing_progress():
        for model in models:
            excluded_users(model.data)  # A list that cannot be read would leave its users in the store.
        for model in models:
            garbage += (find_garbage if dry_run else collect)(open_pipeline(model, _existing_store(model)))
    return {
        "dry_run": dry_run,
        "bytes": sum(one.bytes for one in garbage),
        "removed": list(map(asdict, garbage)),
    }


def forget_users(source: Source, user_ids: Sequence[str]) -> dict[str, Any]:
    """Erases the users from the store of `--model`, or else from all stores, former models' included."""
    if "" in (ids := [user.strip() for user in user_ids]):
        raise InputError("A user's id is empty.")
    projects = list(source.chosen().values())
    if not source.model:
        shared = source.shared()
        unnamed = {*model_stores(_existing_store(shared).uri).values(), shared.store}
        # The shared store comes first. If the command is killed, each model finds the erasure there.
        others = sorted(unnamed - {project.store for project in projects})
        projects = [*(shared.model_copy(update={"store": uri}) for uri in others), *projects]
    for project in projects:
        user_columns(open_pipeline(project))  # Any refusal comes before the first change.
    users = UserSet.of([*user_ids, *ids, *filter(None, map(other_spelling, ids))])
    with showing_progress():
        rewritten = sum(forget(open_pipeline(project), users) for project in projects)
    return {"users": len(set(ids)), "rewritten": rewritten, "left": _LEFT_AFTER_FORGETTING}


def _existing_store(project: Project) -> Store:
    if not files.list_names((store := Store(project.store)).uri):
        raise InputError(f"There is no store at {store.uri}.")
    return store


def _with_stores(models: dict[str, Project]) -> dict[str, Project]:
    """The models that have a store. If none has, all of them."""
    return {name: model for name, model in models.items() if files.list_names(model.store)} or models
