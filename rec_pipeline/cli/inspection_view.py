"""What `rec-pipeline inspect` found, laid out for a person."""

from collections.abc import Mapping

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rec_pipeline.cli.inspection import Inspection
from rec_pipeline.cli.terminal import escaped
from rec_pipeline.data.summary import spell_time


def print_inspection(inspection: Inspection, console: Console) -> None:
    summary = inspection.summary
    counts = {"files": summary.files, "events": summary.events, **inspection.distinct}
    counts |= {"rejected": summary.rejected, "filtered out": summary.filtered}
    found = {name: f"{count:,}" for name, count in counts.items()}
    found["time"] = (
        f"{spell_time(summary.first)} to {spell_time(summary.last)}" if summary.first else "file order"
    )
    if inspection.item_ids:
        found["item ids"] = ", ".join(inspection.item_ids) + (
            ", ..." if inspection.items > len(inspection.item_ids) else ""
        )
    found["columns"] = ", ".join(summary.columns)
    if summary.types:
        found["types"] = ", ".join(f"{name or '(none)'} {count:,}" for name, count in summary.types.items())
    found |= inspection.traits
    print_section(console, "Found", found)
    read_as = {key: " or ".join(map(_spell, values)) for key, values in summary.detected.items()}
    print_section(console, "Read as (settings under data.source)", read_as)
    if not inspection.reject_share.passed:
        console.print(Text(escaped(f"A run would stop. {inspection.reject_share.message}")), style="red")
    elif summary.bad_rows:
        print_section(
            console, "First rejects", {str(n): str(row) for n, row in enumerate(summary.bad_rows, 1)}
        )
    for warning in inspection.warnings:
        console.print(Text(escaped(f"Warning: {warning}")), style="yellow")


def describe_counts(inspection: Inspection) -> str:
    summary = inspection.summary
    days = f"from {summary.first:%Y-%m-%d} to {summary.last:%Y-%m-%d}" if summary.first else "without times"
    counts = " and ".join(f"{count:,} {name}" for name, count in inspection.distinct.items())
    found = f"Found {summary.events:,} events{counts and ' of '}{counts}, {days}"
    return f"{found}; {summary.rejected:,} rows were rejected."


def print_section(console: Console, title: str, rows: Mapping[str, str]) -> None:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in rows.items():
        table.add_row(name, Text(escaped(value)))
    console.print(title, style="bold", highlight=False)
    console.print(table)
    console.print()


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value) if isinstance(value, str) and not any(map(str.isalnum, value)) else str(value)
