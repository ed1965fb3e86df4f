"""What came of published lists, laid out for a person."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table

from rec_pipeline.cli.terminal import out


def show_outcomes(result: Mapping[str, Any], dates: int = 30) -> None:
    """The latest `dates`, newest first."""
    if scored := result["lists"][: -dates - 1 : -1]:
        out.print(_scores(scored))
    for one in scored:
        if one["fall"]:
            out.print(one["fall"], soft_wrap=True)
    if with_lift := [one for one in scored if one["lift"]]:
        out.print(_lifts(with_lift))
    if waiting := result["waiting"]:
        text = (
            "{count:,} date(s) of lists wait to be scored. Those of {as_of} need the events up to {last_day}."
        )
        out.print(text.format(count=len(waiting), **waiting[0]), soft_wrap=True)
    elif not scored:
        out.print("No published lists wait to be scored.")


def _scores(scored: list[dict[str, Any]]) -> Table:
    table = Table("lists of", "days", "users", "ndcg@10", "95% interval", "promised", box=box.SIMPLE_HEAD)
    for one in scored:
        promised, own = _number((one["promised"] or {}).get("ndcg@10")), one["personalized"]
        if own["users"] == one["users"]:
            table.add_row(one["as_of"], str(one["days"]), *_cells(one), promised)
        else:
            table.add_row(one["as_of"], str(one["days"]), *_cells(one))
            table.add_row("  personalized", "", *_cells(own), promised)
        for kind, score in one["kinds"].items():
            table.add_row(f"  {kind}", "", *_cells(score))
    return table


def _cells(score: Mapping[str, Any]) -> list[str]:
    return [
        f"{score['users']:,}",
        _number(score["ndcg@10"]),
        " to ".join(map(_number, score["interval"] or ())),
    ]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _lifts(scored: list[dict[str, Any]]) -> Table:
    table = Table("lists of", "per user", "held out", "lift", "95% interval", box=box.SIMPLE_HEAD)
    for one in scored:
        lift, day = one["lift"], one["as_of"]
        if not lift["events"]:
            table.add_row(day, "", f"{lift['held_out_users']:,} users", "", "too few users")
        for name in filter(lift.get, ("events", "active", "value")):
            own = lift[name]
            share = "" if own["relative"] is None else f" ({own['relative']:+.1%})"
            interval = "{:+.4f} to {:+.4f}".format(*own["interval"])
            table.add_row(day, name, f"{own['held_out']:.4f}", f"{own['difference']:+.4f}{share}", interval)
            day = ""
    return table
