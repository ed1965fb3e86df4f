"""`run`, `backfill` and `demo`: the commands that materialize the graph through Dagster."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date, timedelta
from importlib import import_module
from types import ModuleType
from typing import Any

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.summary import run_summary
from rec_pipeline.cli.terminal import Messages, complain, err, showing_progress
from rec_pipeline.config.named import with_needed
from rec_pipeline.config.project import Project
from rec_pipeline.data.events import Events
from rec_pipeline.errors import InputError, PipelineError, StoppedError
from rec_pipeline.lifecycle.alerts import alert
from rec_pipeline.lifecycle.checkpoint import check_run
from rec_pipeline.lifecycle.dataset import read_events
from rec_pipeline.lifecycle.dates import choose_as_of, first_date, today
from rec_pipeline.lifecycle.facts import FeatureFacts
from rec_pipeline.lifecycle.failure import apply_rules_after_failure
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.tasks.recommend.demo import DEMO_STORE, prepare_demo
from rec_pipeline.tasks.registry import open_pipelines


def run_graph(source: Source, wanted: date | None) -> dict[str, Any]:
    """Materializes every asset for one date, and gives what `run --json` prints."""
    source = source.anchored()
    models = _models(source)
    try:
        with source.writing("run"):
            return _materialize(source, models, wanted)
    except StoppedError:
        raise
    except Exception as error:
        with showing_progress():
            text = f"The run{f' for {wanted}' if wanted else ''} failed. {error}"
            alert(source.shared(), "run_failed", text, as_of=wanted and wanted.isoformat())
            apply_rules_after_failure(open_pipelines(models))
        raise


def run_dates(source: Source, first: date, last: date, every: int) -> dict[str, Any]:
    """Runs the dates oldest first, so each can warm-start from the last. A failure stops no other."""
    if first > last:
        raise InputError(f"--from {first} is after --to {last}.")
    if last > today():
        raise InputError(f"--to {last} lies in the future: it is {today()} in UTC.")
    with source.writing("backfill"), Messages.each_warning_once():
        _check_inputs(_models(source))
        return _run_dates(
            source, [first + timedelta(days=days) for days in range(0, (last - first).days + 1, every)]
        )


def _check_inputs(models: Mapping[str, Project]) -> None:
    """Reads the inputs once, so that a problem which would fail every date is reported only once."""
    try:
        with _undoing_on_bad_input(models) as pipelines:
            for pipeline in pipelines.values():
                _read_inputs(pipeline)
    except PipelineError:
        with showing_progress():
            apply_rules_after_failure(open_pipelines(models))
        raise


def _run_dates(source: Source, days: list[date]) -> dict[str, Any]:
    dates: list[dict[str, Any]] = []
    for day in days:
        err.print(f"As of {day}", style="bold")
        try:
            dates.append(run_graph(source, day) | {"error": None})
        except StoppedError:
            raise
        except PipelineError as error:
            complain("Error", str(error))
            dates.append({"as_of": day.isoformat(), "error": str(error)})
    return {"dates": dates, "failed": sum(bool(one["error"]) for one in dates)}


def _models(source: Source) -> dict[str, Project]:
    """All models, or the one that `--model` names with those that it depends on."""
    return with_needed(source.models(), source.model) if source.model else source.models()


@contextmanager
def _undoing_on_bad_input(models: Mapping[str, Project]) -> Iterator[dict[str, Pipeline]]:
    """After an `InputError`, removes what the block made, unless something was trained or encoded."""
    pipelines = open_pipelines(models)
    try:
        with showing_progress():
            yield pipelines
    except InputError:
        made = [artifact for pipeline in pipelines.values() for artifact in pipeline.store.published]
        if not any(
            one.kind in ("checkpoint", "refit", "bundle")
            or (one.kind == "item_features" and FeatureFacts.of(one).texts_encoded)
            for one in made
        ):
            for pipeline in pipelines.values():
                pipeline.store.withdraw_published()
        raise


def _read_inputs(pipeline: Pipeline) -> Events:
    """Checks the inputs and ingests the events before training. The `events` asset reuses the result."""
    check_run(pipeline)
    return read_events(pipeline)


def _materialize(source: Source, models: Mapping[str, Project], wanted: date | None) -> dict[str, Any]:
    """Runs the graph, by default for the last day that is complete in every model's log."""
    with _undoing_on_bad_input(models) as pipelines:
        logs = [(_read_inputs(pipeline), pipeline.project) for pipeline in pipelines.values()]
        stores = {name: pipeline.store for name, pipeline in pipelines.items()}
        as_of = min(choose_as_of(events, model, wanted) for events, model in logs)
        first = min(as_of, *(first_date(model, events) for events, model in logs))
        assets = dagster_commands().materialize(stores, as_of, first, **source.resource)
    summaries = {
        name: {"as_of": as_of.isoformat()} | run_summary(pipelines[name], assets[name]) for name in models
    }
    return summaries.get("") or {"as_of": as_of.isoformat(), "models": summaries}


def demo_source(store: str | None, overrides: list[str] | None) -> Source:
    source = Source(None, None, (f"store={store or DEMO_STORE}", *(overrides or ())))
    return Source(None, None, (*prepare_demo(source.shared().store), *source.overrides))


def dagster_commands() -> ModuleType:
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    return import_module("rec_pipeline_assets.commands")
