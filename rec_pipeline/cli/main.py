"""The `rec-pipeline` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import signal
import sys
from collections.abc import Callable, Mapping
from gc import freeze, set_threshold
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any

import typer

from rec_pipeline.cli import views
from rec_pipeline.cli.options import (
    AsOf,
    File,
    Items,
    Json,
    Model,
    Overrides,
    Preset,
    Source,
    StoreUri,
    parse_date,
    read_date,
    with_source,
)
from rec_pipeline.cli.outcomes_view import show_outcomes
from rec_pipeline.cli.terminal import complain, out, print_json, showing_progress
from rec_pipeline.cli.wanted_list import Exclude, Filters, GivenItems, KindOption, Recent, User, WantedList
from rec_pipeline.config.tasks import RANKING
from rec_pipeline.errors import PipelineError

app = typer.Typer(
    help="Turns event logs into a promoted, servable recommender.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Version = Annotated[str, typer.Argument(help="A checkpoint's version, as `run` prints it.")]
Target = Annotated[str, typer.Option(metavar="URI", help="The Parquet file to write.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]

_DEMO_USERS = ["shopper-0001", "shopper-0002", "shopper-0003"]


def main() -> None:
    # SIGTERM is handled as SIGINT, here and in Dagster. A script's background job starts with that ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # Fewer garbage collections: scanning the imported modules took a quarter of a short run.
    set_threshold(50_000)
    atexit.register(freeze)
    if isinstance(sys.stdout, TextIOWrapper):  # Ids and titles can hold what the locale cannot spell.
        sys.stdout.reconfigure(errors="backslashreplace")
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
    from rec_pipeline.cli.inference import recommend_for
    from rec_pipeline.cli.running import demo_source, run_graph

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
    """Write a commented pipeline.yaml, say what kind of log this is, and whether a run would go through."""
    from rec_pipeline.cli.starting import show_start, write_project_file

    result = write_project_file(Source.of(None, events, items, store, preset, overrides), file)
    _answer(result, as_json, lambda _: show_start(result, file))


@app.command()
def inspect(
    uri: Annotated[
        str | None, typer.Argument(help="A file, a folder or a glob; by default data.events.")
    ] = None,
    rejects: Annotated[str | None, typer.Option(metavar="FILE", help="Write all rejected rows here.")] = None,
    file: File = None,
    preset: Preset = None,
    overrides: Overrides = None,
    model: Model = None,
    as_json: Json = False,
) -> None:
    """Show how a log is read: columns, counts, time range and rejects."""
    from rec_pipeline.cli.inspection import inspect_source
    from rec_pipeline.cli.inspection_view import print_inspection
    from rec_pipeline.tasks.registry import TASKS

    project = Source.of(file, uri, None, None, preset, overrides, model).load()
    with showing_progress():
        inspection = inspect_source(project.data, rejects, TASKS[project.task.name].reader(project))
    _answer(inspection.to_json(), as_json, lambda _: print_inspection(inspection, out))


@app.command()
@with_source
def run(source: Source, as_of: AsOf = None, as_json: Json = False) -> None:
    """Materialize the graph through Dagster. What exists is reused, and stopped training resumes."""
    from rec_pipeline.cli.running import run_graph

    _answer(run_graph(source, parse_date(as_of)), as_json, views.show_run)


@app.command()
@with_source
def backfill(
    source: Source,
    first: Annotated[str, typer.Option("--from", metavar="DATE", help="The first as-of date.")],
    last: Annotated[str, typer.Option("--to", metavar="DATE", help="The last as-of date.")],
    every: Annotated[int, typer.Option(min=1, metavar="DAYS", help="Days between two dates.")] = 1,
    as_json: Json = False,
) -> None:
    """Run for a range of dates, oldest first. Goes on after a failure, and then exits with 1."""
    from rec_pipeline.cli.running import run_dates

    result = run_dates(source, read_date(first, "--from"), read_date(last, "--to"), every)
    _answer(result, as_json, views.show_backfill)
    raise typer.Exit(1 if result["failed"] else 0)


@app.command()
@with_source
def evaluate(source: Source, version: Version, as_of: AsOf = None, as_json: Json = False) -> None:
    """Score an existing checkpoint without training: on its own test set, or on that of --as-of."""
    from rec_pipeline.cli.evaluation import evaluate_checkpoint

    with source.writing("evaluate"):
        _answer(evaluate_checkpoint(source.load(), version, parse_date(as_of)), as_json, views.show_metrics)


@app.command()
@with_source
def tune(source: Source, as_of: AsOf = None, as_json: Json = False) -> None:
    """Search the settings in tune.space on validation data, and print the best as YAML. It resumes."""
    from rec_pipeline.cli.tuning import search_settings

    with source.writing("tune"):
        _answer(search_settings(source, parse_date(as_of)), as_json, views.show_tuning)


@app.command()
@with_source
def status(source: Source, as_json: Json = False) -> None:
    """Show the champion, the history of promotions, the latest verdicts and how the lists did."""
    from rec_pipeline.cli.admin import all_status

    _answer(all_status(source), as_json, views.show_status)


@app.command()
@with_source
def outcomes(source: Source, as_of: AsOf = None, as_json: Json = False) -> None:
    """Score published lists against the events that came afterwards, and show the lift over a holdout."""
    from rec_pipeline.cli.outcomes import update_outcomes

    _answer(update_outcomes(source, parse_date(as_of)), as_json, show_outcomes)


@app.command()
@with_source
def promote(
    source: Source,
    version: Annotated[str, typer.Argument(help="A checkpoint's or a bundle's version.")],
    as_json: Json = False,
) -> None:
    """Make a model the champion, whatever its date and whatever the gate said."""
    from rec_pipeline.cli.admin import promote_version

    _answer(promote_version(source, version), as_json, views.show_status)


@app.command()
@with_source
def rollback(source: Source, as_json: Json = False) -> None:
    """Go back to the champion before this one, and to its lists."""
    from rec_pipeline.cli.admin import go_back

    _answer(go_back(source), as_json, views.show_status)


@app.command()
@with_source
def recommend(
    source: Source,
    user: User = None,
    k: Annotated[
        int | None, typer.Option("-k", min=1, help="How many items; by default recommend.k.")
    ] = None,
    kind: KindOption = "for_you",
    given: GivenItems = None,
    recent: Recent = None,
    filters: Filters = None,
    exclude: Exclude = None,
    as_json: Json = False,
) -> None:
    """Show one of the champion's lists: for a user, for an item, or the trending one."""
    from rec_pipeline.cli.inference import one_list
    from rec_pipeline.cli.overrides import load_for

    wanted = WantedList(kind, user, given or (), recent or (), filters or (), exclude or ())
    project = load_for("recommend", source)
    _answer(one_list(project, k or project.recommend.k, wanted), as_json, views.show_list)


@app.command()
@with_source
def score(
    source: Source,
    rows: Annotated[
        str, typer.Argument(help="Impressions, which need no labels: a file, a folder or a glob.")
    ],
    to: Target,
    as_json: Json = False,
) -> None:
    """Write a ranker's probabilities and final score for each row, as Parquet."""
    from rec_pipeline.cli.inference import score_file

    _answer(score_file(source.load(RANKING), rows, to), as_json, views.show_written)


@app.command()
@with_source
def serve(
    source: Source,
    port: Port = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no login.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes that answer, one core each.")] = 1,
) -> None:
    """Serve the champion over HTTP, and follow it when it changes."""
    from rec_pipeline.cli.overrides import load_for

    project = load_for("serve", source)
    from rec_pipeline.cli.serving import serve_champion

    serve_champion(project, host, port, workers)


@app.command()
@with_source
def export(
    source: Source,
    version: Version,
    to: Target,
    table: Annotated[str, typer.Option(metavar="NAME", help="Which embedding table.")] = "item",
    as_json: Json = False,
) -> None:
    """Write one of a checkpoint's tables as Parquet, under the original ids."""
    from rec_pipeline.cli.inference import export_checkpoint_table

    _answer(export_checkpoint_table(source.load(), version, table, to), as_json, views.show_written)


@app.command()
@with_source
def verify(source: Source, as_json: Json = False) -> None:
    """Check every file of the store against its checksum. Exits with 1 if any is damaged."""
    from rec_pipeline.cli.admin import verify_stores

    result = verify_stores(source)
    _answer(result, as_json, views.show_verification)
    raise typer.Exit(0 if result["ok"] else 1)


@app.command()
@with_source
def gc(
    source: Source,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
    as_json: Json = False,
) -> None:
    """Remove what is older than retention.keep_days, unless serving, a rollback or a warm start needs it."""
    from rec_pipeline.cli.admin import collect_garbage

    _answer(collect_garbage(source, dry_run), as_json, views.show_garbage)


@app.command()
@with_source
def forget(
    source: Source,
    users: Annotated[list[str], typer.Argument(metavar="USER...", help="Ids, as in the event log.")],
    as_json: Json = False,
) -> None:
    """Erase users from every file of the store, and keep them out of later runs. It cannot be undone."""
    from rec_pipeline.cli.admin import forget_users

    _answer(forget_users(source, users), as_json, views.show_forgotten)


@app.command()
@with_source
def ui(source: Source, port: Port = 3000) -> None:
    """Start Dagster's UI and daemon on 127.0.0.1. They also show the runs of the command line."""
    from rec_pipeline.cli.ui import open_ui

    open_ui(source, port)


@app.command()
@with_source
def plan(
    source: Source,
    rows: Annotated[
        list[str] | None,
        typer.Option(metavar="[TABLE=]N", help="A table's rows, such as 1e9; by default the last dataset's."),
    ] = None,
    nodes: Annotated[int | None, typer.Option(min=1, help="By default as in compute.launcher.")] = None,
    gpus_per_node: Annotated[int | None, typer.Option(min=0, help="Likewise; 0 plans for CPUs.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Of one device, such as 80GiB.")] = None,
    as_json: Json = False,
) -> None:
    """Show how the tables would be sharded over a cluster, and each device's memory. It needs no GPU."""
    from rec_pipeline.cli.planning import plan_cluster, show_plan

    project = (source.plus(f"compute.sharding.memory_per_rank={memory}") if memory else source).load()
    _answer(plan_cluster(project, rows or [], nodes, gpus_per_node), as_json, show_plan)


@app.command()
def doctor(as_json: Json = False) -> None:
    """Say what is installed, run one real fbgemm lookup, and name the fix for what is missing."""
    from rec_pipeline.cli.doctor import diagnose, print_diagnosis

    diagnosis = diagnose()
    _answer(diagnosis.to_json(), as_json, lambda _: print_diagnosis(diagnosis, out))
    raise typer.Exit(0 if diagnosis.ok else 1)
