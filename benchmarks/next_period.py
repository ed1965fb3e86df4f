"""The nightly lists against what users did next, beside simple rivals and RecTools' models.

    python -m benchmarks.next_period DATA [LOG ...] [--cuts 4] [--skip 0] [--peers | --only-peers]
        [--without-network] [--set KEY=VALUE ...]

At each cut the real command gets the past, a fresh store, the horizon and, where only new items count,
`recommend.filter_seen=true`. If its gate turns the model away there are no lists, which scores 0. Rivals and
peers get the settings that were best in the period before. Choose ours with `--skip 1`, which leaves out the
cuts that are reported. The peers need `make .peers/rectools/installed`.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.command import ROOT, peer, run, show
from benchmarks.dated_logs import LOGS
from benchmarks.period import NDCG, PAIR, PRECISION, Period
from benchmarks.rivals import rivals
from benchmarks.tree_usage import tree_usage

PEERS = ("ease", "als", "two_stage", "sasrec")
COUNTS_ALONE = ["recommend.sources=[buy_again,trending,co_occurrence,ease]", "train.max_steps=1"]
TIMES = "times_best_rival"

Results = Iterator[tuple[str, dict[str, Any]]]
"""Each method's name and figures."""


def ours(period: Period, overrides: list[str], name: str = "rec-pipeline") -> Results:
    given = [f"recommend.horizon_days={period.cut.days}"]
    given += ["recommend.filter_seen=true"] if period.cut.new_only else []
    with tempfile.TemporaryDirectory() as folder:
        period.past.to_parquet(past := Path(folder, "past.parquet"), index=False)
        with tree_usage() as usage:
            result = run(past, Path(folder, "store"), [*given, *overrides])
        lists = result["recommendations"]
        figures = period.score(pd.read_parquet(lists)) if lists else {NDCG: 0.0, PRECISION: 0.0}
    figures |= {"reported": result["score"], "lists_as_of": result["as_of"], "promoted": result["promoted"]}
    figures |= {} if result["promoted"] else {"reason": result["reason"]}
    figures["epochs_seconds"] = result["train"]["epochs"] * result["train"]["seconds_per_epoch"]
    yield name, figures | {"seconds": result["seconds"]} | usage


def peers(period: Period) -> Results:
    """A peer is given the past, and the users who are scored. The two-stage model reuses earlier settings."""
    job = period.cut._asdict() | {"users": period.users.tolist(), "chosen": {}}
    with tempfile.TemporaryDirectory() as folder:
        period.past[[*PAIR, "timestamp"]].to_csv(Path(folder, "past.csv"), index=False)
        for model in PEERS:
            Path(folder, "job.json").write_text(json.dumps(job, default=str))
            with tree_usage() as usage:
                result = peer("rectools", model, folder, script="lists")
            job["chosen"][model] = result["settings"]
            yield f"rectools {model}", period.score(pd.DataFrame(result.pop("lists"))) | result | usage


def compare(log: str, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """A row for each cut and method, latest cut first."""
    events = LOGS[log].read(arguments.data)
    cuts = LOGS[log].cuts(1 if arguments.only_peers else arguments.cuts, arguments.skip)
    for cut in cuts:
        period = Period(events, cut)
        simple = dict(rivals(period))
        best = max(figures[NDCG] for figures in simple.values())
        results = chain(
            simple.items(),
            () if arguments.only_peers else ours(period, arguments.set),
            ours(period, [*arguments.set, *COUNTS_ALONE], "without the network")
            if arguments.without_network
            else (),
            peers(period) if cut == cuts[0] and (arguments.peers or arguments.only_peers) else (),
        )
        where = {"log": log, "as_of": str(cut.as_of), "users": len(period.users)}
        for method, figures in results:
            yield where | {"method": method} | figures | {TIMES: figures[NDCG] / best}


def table(log: str, rows: pd.DataFrame) -> Table:
    """The latest cut, and the means of the methods that ran at every cut."""
    cuts, latest = rows["as_of"].nunique(), rows[rows["as_of"] == rows["as_of"].max()].set_index("method")
    means = rows.groupby("method")[[NDCG, PRECISION, TIMES]].sum(min_count=cuts) / cuts
    columns = {NDCG: (NDCG, 4), PRECISION: (PRECISION, 4), TIMES: ("times\nbest rival", 2)}
    cells = {title: (latest[name], digits) for name, (title, digits) in columns.items()}
    if cuts > 1:
        cells |= {f"mean\n{title}": (means[name], digits) for name, (title, digits) in columns.items()}
    cells |= {name: (latest[name], 0) for name in ("seconds", "cpu_seconds", "peak_mb") if name in latest}
    title = f"{log}: {latest['users'].max():,} users after {latest['as_of'].max()}"
    result = Table(
        "", *cells, title=title + (f"; means over {cuts} cuts" if cuts > 1 else ""), box=box.SIMPLE_HEAD
    )
    for method in latest.index:
        texts = (
            "" if pd.isna(own[method]) else f"{own[method]:.{digits}f}" for own, digits in cells.values()
        )
        result.add_row(method, *texts)
    return result


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Scores the nightly lists against the following period.")
    parser.add_argument("data", type=Path, help="holds " + ", ".join(log.file for log in LOGS.values()))
    parser.add_argument("logs", nargs="*", default=list(LOGS), help=", ".join(LOGS))
    parser.add_argument("--cuts", type=int, default=4, help="how many cuts, a period apart")
    parser.add_argument("--skip", type=int, default=0, help="begin this many periods before the latest cut")
    parser.add_argument("--peers", action="store_true", help="also score RecTools' models at the first cut")
    parser.add_argument("--only-peers", action="store_true", help="score only them and the rivals")
    parser.add_argument("--without-network", action="store_true", help="also blend the counts alone")
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="for `run`"
    )
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.logs) - set(LOGS):
        parser.error(f"no log is called {min(unknown)}: choose among {', '.join(LOGS)}")
    if missing := [log for log in arguments.logs if not (arguments.data / LOGS[log].file).is_file()]:
        parser.error(f"{arguments.data} lacks {LOGS[missing[0]].file}")
    if arguments.cuts < 1 or arguments.skip < 0:
        parser.error("--cuts must be at least 1, and --skip at least 0")
    if (arguments.peers or arguments.only_peers) and not (ROOT / ".peers/rectools/installed").exists():
        parser.error("the peers need `make .peers/rectools/installed`")
    return arguments


def main() -> None:
    arguments, rows = parse_arguments(), []
    for log in arguments.logs:
        for row in compare(log, arguments):
            show(
                **{
                    name: round(value, 4) if isinstance(value, float) else value
                    for name, value in row.items()
                }
            )
            rows.append(row)
    for log, own in pd.DataFrame(rows).groupby("log", sort=False):
        Console(width=140).print(table(str(log), own))


if __name__ == "__main__":
    main()
