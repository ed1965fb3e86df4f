"""`run`, `demo` and `ui`: the commands that go through Dagster."""

import logging
import os
import socket
from datetime import date
from importlib import import_module
from types import ModuleType
from typing import Any

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.terminal import err, showing_progress
from rec_pipeline.data.catalogue import read_catalogue
from rec_pipeline.data.events import ingest
from rec_pipeline.errors import InputError
from rec_pipeline.steps.checkpoint import check_setup
from rec_pipeline.steps.dates import choose_as_of, first_date
from rec_pipeline.steps.demo import DEMO_STORE, prepare_demo
from rec_pipeline.steps.evaluation import REPORT
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)


def run_graph(source: Source, wanted: date | None) -> dict[str, Any]:
    """Materializes every asset for one date, and gives what `run --json` prints."""
    source = source.anchored()
    project = source.load()
    check_setup(project)
    store = Store(project.store)
    try:
        with showing_progress():
            # The catalogue is read before training so that a bad one costs nothing, and the events
            # because they decide the partition. Their asset then finds them converted.
            for warning in read_catalogue(project.data).warnings:
                log.warning(warning)
            events = ingest(store, project.data)
            as_of = choose_as_of(events, project, wanted)
            source = source.plus(f"data.first_date={min(first_date(project, events), as_of)}")
            artifacts = _dagster().materialize(store, as_of, **vars(source))
    except InputError:
        if not any(
            artifact.kind == "checkpoint" for artifact in store.published
        ):  # Training is never undone.
            store.withdraw_published()
        raise
    return {"as_of": as_of.isoformat()} | _summary(store, artifacts)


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
    shown = {name: evaluation.facts[name] for name in ("metrics", "baselines", "intervals")}
    return shown | {"test_users": evaluation.facts["users"], "report": evaluation.file(REPORT)}


def _summary(store: Store, artifacts: dict[str, Artifact]) -> dict[str, Any]:
    dataset, checkpoint = artifacts["dataset"], artifacts["checkpoint"]
    reused = checkpoint not in store.published
    champion, reason = current_champion(store), artifacts["champion"].facts["reason"]
    promoted = bool(champion and "bundle" in artifacts and champion.bundle == artifacts["bundle"].version)
    if champion and "bundle" in artifacts and not promoted:
        reason += f" But the champion has seen later events, up to {champion.last_day}."
    return {
        "dataset": {name: dataset.facts[name] for name in ("events", "users", "items")}
        | {"rejected": artifacts["events"].facts["rejected"], "version": dataset.version, "uri": dataset.uri},
        "checkpoint": {
            "version": checkpoint.version,
            "uri": checkpoint.uri,
            "reused": reused,
            "resumed_from_step": None if reused else checkpoint.facts["resumed_from_step"],
            **{name: checkpoint.facts[name] for name in ("steps", "tables", "weights_sha256")},
        },
        "train": checkpoint.facts["train"],
        **evaluation_summary(artifacts["evaluation"]),
        "promoted": promoted,
        "reason": reason,
        "bundle": store.location("bundle", champion.bundle) if champion else None,
        "recommendations": artifacts["recommendations"].folder if promoted else None,
    }
