"""The `rec-pipeline` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import signal
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from rec_pipeline.cli import views
from rec_pipeline.cli.options import (
    AsOf,
    Events,
    File,
    Items,
    Json,
    Overrides,
    Preset,
    Source,
    StoreUri,
    parse_date,
)
from rec_pipeline.cli.terminal import complain, out, print_json, showing_progress
from rec_pipeline.errors import PipelineError

app = typer.Typer(
    help="Turns event logs into a promoted, servable recommender.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Version = Annotated[str, typer.Argument(help="A checkpoint's version, as `run` prints it.")]

_DEMO_USERS = ["shopper-0001", "shopper-0002", "shopper-0003"]


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        app()
    except PipelineError as error:
        complain("Error", str(error))
        sys.exit(error.exit_status)


def _answer(result: Mapping[str, Any], as_json: bool, show: Callable[[Mapping[str, Any]], None]) -> None:
    (print_json if as_json else show)(result)


@app.command()
def demo(store: StoreUri = None, overrides: Overrides = None, as_json: Json = False) -> None:
    """Run the whole graph on a built-in synthetic shop."""
    from rec_pipeline.cli.running import demo_source, run_graph
    from rec_pipeline.cli.using import recommend_for

    source = demo_source(store, overrides)
    result = run_graph(source, None)
    if as_json:
        return print_json(result | {"synthetic": True})
    out.print("The shop, its customers and their purchases are synthetic.", style="bold")
    views.show_run(result)
    for sample in recommend_for(source.load(), _DEMO_USERS, 5) if result["bundle"] else ():
        views.show_list(sample)
    return out.print(
        f"\nSee the run in Dagster: rec-pipeline ui --store {source.load().store}", soft_wrap=True
    )


@app.command()
def init(
    events: Annotated[str, typer.Option(metavar="URI", help="The event log: a file, a folder or a glob.")],
    items: Items = None,
    store: StoreUri = None,
    file: Annotated[Path, typer.Option("--config", "-c", help="The file to write.")] = Path("pipeline.yaml"),
    preset: Preset = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Write a commented pipeline.yaml with what was detected in your files."""
    from rec_pipeline.cli.starting import write_project_file

    result = write_project_file(Source.of(None, events, items, store, preset, overrides), file)
    _answer(
        result,
        as_json,
        lambda _: out.print(f"Wrote {file}. Next: rec-pipeline run -c {file}", soft_wrap=True),
    )


@app.command()
def inspect(
    uri: Annotated[
        str | None, typer.Argument(help="A file, a folder or a glob; by default data.events.")
    ] = None,
    rejects: Annotated[str | None, typer.Option(metavar="FILE", help="Write all rejected rows here.")] = None,
    file: File = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Show how an event log is read: columns, counts, time range and rejects."""
    from rec_pipeline.cli.inspection import inspect_source, print_inspection

    with showing_progress():
        inspection = inspect_source(Source.of(file, uri, None, None, None, overrides).load().data, rejects)
    _answer(inspection.to_json(), as_json, lambda _: print_inspection(inspection, out))


@app.command()
def run(
    as_of: AsOf = None,
    file: File = None,
    events: Events = None,
    items: Items = None,
    store: StoreUri = None,
    preset: Preset = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Materialize the graph through Dagster. What exists is reused, and stopped training resumes."""
    from rec_pipeline.cli.running import run_graph

    result = run_graph(Source.of(file, events, items, store, preset, overrides), parse_date(as_of))
    _answer(result, as_json, views.show_run)


@app.command()
def evaluate(
    version: Version,
    as_of: AsOf = None,
    file: File = None,
    events: Events = None,
    items: Items = None,
    store: StoreUri = None,
    preset: Preset = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Score an existing checkpoint without training: on its own test set, or on that of --as-of."""
    from rec_pipeline.cli.using import evaluate_checkpoint

    project = Source.of(file, events, items, store, preset, overrides).load()
    _answer(evaluate_checkpoint(project, version, parse_date(as_of)), as_json, views.show_metrics)


@app.command()
def recommend(
    user: Annotated[str, typer.Option(metavar="ID", help="The user's id, as in the event log.")],
    k: Annotated[int, typer.Option("-k", min=1, help="How many items.")] = 10,
    file: File = None,
    events: Events = None,
    items: Items = None,
    store: StoreUri = None,
    preset: Preset = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Show the champion's recommendations for one user."""
    from rec_pipeline.cli.using import recommend_for

    project = Source.of(file, events, items, store, preset, overrides).load()
    _answer(recommend_for(project, [user], k)[0], as_json, views.show_list)


@app.command()
def export(
    version: Version,
    to: Annotated[str, typer.Option(metavar="URI", help="The Parquet file to write.")],
    table: Annotated[str, typer.Option(metavar="NAME", help="Which embedding table.")] = "item",
    file: File = None,
    events: Events = None,
    items: Items = None,
    store: StoreUri = None,
    preset: Preset = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Write one of a checkpoint's tables as Parquet, under the original ids."""
    from rec_pipeline.cli.using import export_checkpoint_table

    result = export_checkpoint_table(
        Source.of(file, events, items, store, preset, overrides).load(), version, table, to
    )
    _answer(result, as_json, lambda _: out.print(f"Wrote {result['rows']:,} rows to {to}.", soft_wrap=True))


@app.command()
def verify(
    file: File = None,
    events: Events = None,
    items: Items = None,
    store: StoreUri = None,
    preset: Preset = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Check every file of the store against its checksum. Exits with 1 if any is damaged."""
    from rec_pipeline.storage import verification
    from rec_pipeline.storage.store import Store

    with showing_progress():
        found = verification.verify(
            Store(Source.of(file, events, items, store, preset, overrides).load().store)
        )
    _answer({"ok": not found.problems, **asdict(found)}, as_json, views.show_verification)
    raise typer.Exit(1 if found.problems else 0)


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
    file: File = None,
    events: Events = None,
    items: Items = None,
    store: StoreUri = None,
    preset: Preset = None,
    overrides: Overrides = None,
) -> None:
    """Start Dagster's UI and daemon, which also show the runs of the command line."""
    from rec_pipeline.cli.running import open_ui

    open_ui(Source.of(file, events, items, store, preset, overrides), port)


@app.command()
def doctor(as_json: Json = False) -> None:
    """Say what is installed, run one real fbgemm lookup, and name the fix for what is missing."""
    from rec_pipeline.cli.doctor import diagnose, print_diagnosis

    diagnosis = diagnose()
    _answer(diagnosis.to_json(), as_json, lambda _: print_diagnosis(diagnosis, out))
    raise typer.Exit(0 if diagnosis.ok else 1)
