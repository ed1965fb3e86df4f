"""The results of commands, laid out for a person. Each takes what `--json` would print."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import yaml
from rich import box
from rich.table import Table

from rec_pipeline.cli.outcomes_view import show_outcomes
from rec_pipeline.cli.terminal import out, printable


def _for_each_model(show: Callable[[Mapping[str, Any]], None]) -> Callable[[Mapping[str, Any]], None]:
    def show_all(result: Mapping[str, Any]) -> None:
        for name, own in result.get("models", {"": result}).items():
            if name:
                out.rule(name, align="left")
            show(own)

    return show_all


@_for_each_model
def show_run(result: Mapping[str, Any]) -> None:
    dataset, checkpoint, train = result["dataset"], result["checkpoint"], result["train"]
    size = printable(dataset["description"])
    _line(f"As of {result['as_of']}: {size}; {dataset['rejected']:,} rows rejected.")
    if (features := result["item_features"])["items"]:
        items = result["item_embeddings"]
        _line(
            f"The catalogue has {features['items']:,} items: {features['without_text']:,} without text and "
            f"{items['cold_items']:,} known by their features alone. "
            f"It lacks {items['uncatalogued_items']:,} items that have events."
        )
    how = "Reused" if checkpoint["reused"] else "Trained"
    resumed = (
        f", resumed after step {checkpoint['resumed_from_step']:,}" if checkpoint["resumed_from_step"] else ""
    )
    parent = f" from {checkpoint['parent']}" if checkpoint["parent"] else ""
    _line(
        f"{how} checkpoint {checkpoint['version']}{parent}: {train['epochs']} epochs of "
        f"{train['seconds_per_epoch']:.2f} s on {checkpoint['tables']} tables{resumed}."
    )
    show_metrics(result)
    if reranked := result["reranked"]:
        _line(
            f"Re-ranking the best {reranked['candidates']}, "
            f"which hold {reranked['retrieved_share']:.1%} of the targets:"
        )
        out.print(_comparison(reranked, f"{reranked['users']:,} test users", "re-ranked"))
    _line(f"{'Promoted' if result['promoted'] else 'Not promoted'}. {result['reason']}")
    for name in ("bundle", "recommendations"):
        if result[name]:
            _line(f"{name.capitalize()}: {result[name]}")


def _comparison(result: Mapping[str, Any], title: str, subject: str) -> Table:
    baselines = result["baselines"]
    if result.get("blend"):  # The table of sources has the others.
        baselines = dict([max(baselines.items(), key=lambda one: one[1]["ndcg@10"])])
    table = Table(title, subject, "95% interval", *baselines, box=box.SIMPLE_HEAD)
    for name, (low, high) in result["intervals"]["model"].items():
        theirs = (f"{baseline[name]:z.4f}" for baseline in baselines.values())
        table.add_row(name, f"{result['metrics'][name]:.4f}", f"{low:.4f} to {high:.4f}", *theirs)
    return table


def show_metrics(result: Mapping[str, Any]) -> None:
    out.print(
        _comparison(
            result, f"{result['test_users']:,} test {result['unit']}", "lists" if result["blend"] else "model"
        )
    )
    if by_time := result["metrics_by_request_time"]:
        scores = ", ".join(f"{own['ndcg@10']:.4f} at the {time} time" for time, own in by_time.items())
        _line(f"These are for requests at the {result['request_time']} time. ndcg@10 is {scores}.")
    if by_counts := result["metrics_by_counts"]:
        without = by_counts["without_validation"]["ndcg@10"]
        _line(f"The counts include the validation events. Without those, ndcg@10 is {without:.4f}.")
    if result["blend"]:
        _line(result["blend"]["reason"])
        out.print(_sources(result))
    _line(f"Report: {result['report']}")


def _sources(result: Mapping[str, Any]) -> Table:
    """`hits` is the share of a blend's top-10 hits that a source proposed, and `alone` that only it did."""
    shares, slices = result["contributions"], [result["slices"][name] for name in ("repeats", "new_to_user")]
    table = Table(
        "ndcg@10",
        "all",
        "repeats",
        "new to user",
        *(["hits", "alone"] if shares else []),
        box=box.SIMPLE_HEAD,
    )
    rows = {"lists": ("model", result["metrics"])}
    others = result["baselines"] | result["sources"]
    rows |= {name: ("network" if name == "model" else name, own) for name, own in others.items()}
    for name, (column, metrics) in rows.items():
        parts = (f"{own[column]['ndcg@10']:.4f}" if own["users"] else "" for own in slices)
        proposed = (f"{share:.0%}" for share in shares.get(name, {}).values())
        table.add_row(name, f"{metrics['ndcg@10']:.4f}", *parts, *proposed)
    return table


def show_list(result: Mapping[str, Any]) -> None:
    user, rows = printable(result["user_id"] or ""), result["recommendations"]
    if result["holdout"]:
        _line(f"\n{user} is in the holdout, so these are the trending items.")
    elif result["events"]:
        recent = printable("; ".join(result["recent"]))
        _line(f"\nFor {user}, whose latest of {result['events']:,} events are: {recent}")
    elif user and not result["personalized"]:
        _line(f"\nNo events of {user} are known{', so these are the trending items' if rows else ''}.")
    titled = any(row["title"] for row in rows)
    names = ("rank", "item", "score", *(["title"] if titled else []), "reason")
    table = Table(*names, box=box.SIMPLE_HEAD, show_edge=False)
    table.columns[1].overflow = "fold"
    for row in rows:
        title, reason = [printable(row["title"] or "")] if titled else [], row["reason"]
        cause = None if reason["item_id"] == row["item_id"] else reason["title"] or reason["item_id"]
        why = printable(": ".join(filter(None, [reason["source"], cause])))
        table.add_row(str(row["rank"]), printable(row["item_id"]), f"{row['score']:.2f}", *title, why)
    out.print(table)


def show_backfill(result: Mapping[str, Any]) -> None:
    table = Table("as of", "checkpoint", "start", "test", "outcome", box=box.SIMPLE_HEAD)
    for day in result["dates"]:
        if day["error"]:
            table.add_row(day["as_of"], "", "", "", "failed")
            continue
        for name, one in day.get("models", {"": day}).items():
            checkpoint = one["checkpoint"]
            passed = all(check["passed"] or not check["blocking"] for check in one["checks"])
            start = "existed" if checkpoint["reused"] else "warm" if checkpoint["parent"] else "scratch"
            outcome = "promoted" if one["promoted"] else "passed" if passed else "turned away"
            score = f"{one['metric']} {one['score']:.4f}"
            table.add_row(f"{day['as_of']} {name}".strip(), checkpoint["version"], start, score, outcome)
    out.print(table)


@_for_each_model
def show_status(result: Mapping[str, Any]) -> None:
    if champion := result["champion"]:
        _line(f"The champion is checkpoint {champion['checkpoint']}. {result['stale'] or ''}".strip())
        _line(f"Bundle: {result['bundle']}\nRecommendations: {result['recommendations'] or 'none yet'}")
        table = Table("since (UTC)", "by", "events to", "checkpoint", box=box.SIMPLE_HEAD)
        for entry in result["history"][:-11:-1]:
            since = entry["time"][:16].replace("T", " ")
            table.add_row(since, entry["action"], entry["last_day"] or "", entry["checkpoint"])
        out.print(table)
    else:
        _line("There is no champion yet.")
    for problem in result["problems"]:
        _line(problem)
    for verdict in result["verdicts"][:-4:-1]:
        outcome = "passed" if verdict["passed"] else "was turned away"
        _line(f"{verdict['checkpoint']} ({verdict['last_day'] or 'no times'}) {outcome}. {verdict['reason']}")
        if verdict["report"]:
            _line(f"  {verdict['report']}")
    if any(result["outcomes"].values()):
        show_outcomes(result["outcomes"], dates=7)


def show_written(result: Mapping[str, Any]) -> None:
    _line(f"Wrote {result['rows']:,} rows to {result['uri']}.")


def show_garbage(result: Mapping[str, Any]) -> None:
    for one in result["removed"]:
        _line(one["uri"])
    done = "Would remove" if result["dry_run"] else "Removed"
    _line(f"{done} {len(result['removed']):,} folders with {result['bytes'] / 2**20:,.1f} MiB.")


def show_forgotten(result: Mapping[str, Any]) -> None:
    found = (
        f"{result['rewritten']:,} artifacts were rewritten"
        if result["rewritten"]
        else "No artifact held these ids"
    )
    _line(f"Forgot {result['users']:,} user(s). {found}. What is left:")
    for remainder in result["left"]:
        _line(f"- {remainder}")


def show_tuning(result: Mapping[str, Any]) -> None:
    """Prints valid YAML, which can be pasted into a project file."""
    states = Counter(trial["state"] for trial in result["trials"])
    _line(
        f"# The best of {states.total()} trials ({states['pruned']} pruned, {states['fail']} failed): "
        f"validation {result['metric']} {result['score']:.4f}.\n{yaml.safe_dump(result['settings']).rstrip()}"
    )


def show_verification(result: Mapping[str, Any]) -> None:
    for problem in result["problems"]:
        _line(problem)
    state = "all whole" if result["ok"] else "damaged"
    _line(
        f"{result['artifacts']:,} artifacts and {result['snapshots']:,} snapshots, "
        f"{result['files']:,} files, {result['bytes'] / 2**20:,.1f} MiB: {state}."
    )


def _line(text: str) -> None:
    out.print(text, soft_wrap=True)
