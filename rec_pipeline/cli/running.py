"""`run`, `backfill`, `demo` and `ui`: the commands that go through Dagster."""

import logging
import os
import socket
from datetime import date, timedelta
from importlib import import_module
from types import ModuleType
from typing import Any

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.terminal import complain, err, showing_progress
from rec_pipeline.config.project import Project
from rec_pipeline.data.catalogue import read_catalogue
from rec_pipeline.data.events import Events, ingest
from rec_pipeline.errors import InputError, PipelineError, StoppedError
from rec_pipeline.serving.rules import Rules
from rec_pipeline.steps.alerts import alert
from rec_pipeline.steps.checkpoint import check_setup
from rec_pipeline.steps.dates import choose_as_of, first_date, today
from rec_pipeline.steps.demo import DEMO_STORE, prepare_demo
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)


def run_graph(source: Source, wanted: date | None) -> dict[str, Any]:
    """Materializes every asset for one date, and gives what `run --json` prints."""
    source = source.anchored()
    project = source.load()
    try:
        return _materialize(source, project, wanted)
    except StoppedError:
        raise
    except Exception as error:
        with showing_progress():
            text = f"The run{f' for {wanted}' if wanted else ''} failed. {error}"
            alert(project, "run_failed", text, as_of=wanted and wanted.isoformat())
        raise


def run_dates(source: Source, first: date, last: date, every: int) -> dict[str, Any]:
    """Oldest first, so that each date can start from the one before. A failure does not stop the rest."""
    if first > last:
        raise InputError(f"--from {first} is after --to {last}.")
    if last > today():
        raise InputError(f"--to {last} lies in the future: it is {today()} in UTC.")
    project = source.load()
    with showing_progress(), (store := Store(project.store)).undoing_on_bad_input():
        _read_inputs(store, project)  # What would fail every date fails here, once.
    dates: list[dict[str, Any]] = []
    for day in (first + timedelta(days=days) for days in range(0, (last - first).days + 1, every)):
        err.print(f"As of {day}", style="bold")
        try:
            dates.append(run_graph(source, day) | {"error": None})
        except StoppedError:
            raise
        except PipelineError as error:
            complain("Error", str(error))
            dates.append({"as_of": day.isoformat(), "error": str(error)})
    return {"dates": dates, "failed": sum(bool(one["error"]) for one in dates)}


def _read_inputs(store: Store, project: Project) -> Events:
    """Before training, so that a bad file costs nothing. The `events` asset then finds its work done."""
    check_setup(project)
    Rules.read(project)
    for warning in read_catalogue(project.data).warnings:
        log.warning(warning)
    return ingest(store, project.data)


def _materialize(source: Source, project: Project, wanted: date | None) -> dict[str, Any]:
    store = Store(project.store)
    try:
        with showing_progress():
            events = _read_inputs(store, project)
            as_of = choose_as_of(events, project, wanted)
            source = source.plus(f"data.first_date={min(first_date(project, events), as_of)}")
            assets = _dagster().materialize(store, as_of, **vars(source))
    except InputError:
        # Training and encoding are never undone, and a bundle may be the champion by now.
        kinds = ("checkpoint", "refit", "bundle")
        if not any(one.kind in kinds or one.facts.get("texts_encoded") for one in store.published):
            store.withdraw_published()
        raise
    return {"as_of": as_of.isoformat()} | _summary(store, assets)


def demo_source(store: str | None, overrides: list[str] | None) -> Source:
    source = Source(None, None, (f"store={store or DEMO_STORE}", *(overrides or ())))
    return Source(None, None, (*prepare_demo(source.load().store), *source.overrides))


def open_ui(source: Source, port: int) -> None:
    """A store alone is enough: its last run says which events and settings belong to it."""
    project = source.load()
    if not project.data.events:
        if last := _dagster().last_source(Store(project.store).uri):
            source = Source(
                last.get("file"), source.preset or last.get("preset"), tuple(last["overrides"])
            ).plus(*source.overrides)
        elif source == Source(None, None, ()):
            source = demo_source(None, None)
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"Cannot listen on --port {port}: {error.strerror}.") from None
    source = source.anchored()
    store = Store(source.load().store)
    err.print(
        f"Starting Dagster at http://127.0.0.1:{port} for the store {store.uri}. Ctrl-C ends it.",
        soft_wrap=True,
    )
    _dagster().serve_ui(store.uri, port, **vars(source))


def _dagster() -> ModuleType:
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    return import_module("assets.commands")


def evaluation_summary(evaluation: Artifact) -> dict[str, Any]:
    names = ("metrics", "baselines", "intervals", "slices", "request_time", "metrics_by_request_time")
    shown = {name: evaluation.facts.get(name) for name in names}
    return shown | {"test_users": evaluation.facts["users"]}


def _summary(store: Store, assets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    artifacts: dict[str, Artifact] = {name: asset["artifact"] for name, asset in assets.items()}
    dataset, checkpoint, champion = artifacts["dataset"], artifacts["checkpoint"], current_champion(store)
    reused, bundle = assets["checkpoint"]["reused"], assets.get("bundle", {})
    promoted = bundle.get("promoted", False)
    reason = " ".join(filter(None, [assets["champion"]["reason"], bundle.get("obstacle")]))
    return {
        "dataset": {name: dataset.facts[name] for name in ("events", "users", "items")}
        | {"rejected": artifacts["events"].facts["rejected"], "version": dataset.version, "uri": dataset.uri},
        "item_features": artifacts["item_features"].facts | {"reused": assets["item_features"]["reused"]},
        "item_embeddings": artifacts["item_embeddings"].facts,
        "checkpoint": {
            "version": checkpoint.version,
            "uri": checkpoint.uri,
            "reused": reused,
            "parent": checkpoint.facts["lineage"]["parent"],
            "resumed_from_step": None if reused else checkpoint.facts["resumed_from_step"],
            **{name: checkpoint.facts[name] for name in ("steps", "tables", "weights_sha256")},
        },
        "train": checkpoint.facts["train"],
        **evaluation_summary(artifacts["evaluation"]),
        "report": assets["champion"]["report"],
        "checks": artifacts["champion"].facts["checks"],
        "promoted": promoted,
        "reason": reason,
        "bundle": store.location("bundle", champion.bundle) if champion else None,
        "recommendations": current_lists(store) if published(store) else None,
    }
