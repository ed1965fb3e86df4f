"""The files that make up the event log."""

from collections.abc import Sequence
from itertools import combinations

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import OPTIONAL_COLUMNS
from rec_pipeline.data.reading.columns import SchemaError, plain
from rec_pipeline.data.reading.listing import Listing, list_tables, would_list
from rec_pipeline.data.summary import Summary
from rec_pipeline.errors import InputError


def find_log(data: DataSettings, store_uri: str | None = None) -> Listing:
    """The files of `data.events`, without the project's other files that may lie among them."""
    if data.events is None:
        raise InputError("No event log is named. Pass --events, or set data.events.")
    others = [uri for uri in (data.items, data.exclude_users, store_uri, *data.other_paths) if uri]
    return list_tables(data.events, "data.events", recbole_suffix=".inter", others=others)


def refuse_among_sources(uri: str, data: DataSettings) -> None:
    """Refuses an output path that a later run would read as events or as the catalogue."""
    for setting in ("events", "items"):
        if (source := getattr(data, setting)) and would_list(source, uri):
            raise InputError(
                f"{uri} would be one of the files to be read as data.{setting}. "
                "Write it elsewhere, or begin its name with an underscore."
            )


def summarize_log(parts: Sequence[Summary], listing: Listing, data: DataSettings) -> Summary:
    """Merges the files' summaries and adds warnings. Refuses a log with neither events nor rejects."""
    total = Summary.of_all(parts, listing.warnings)
    types = f"The commonest types are {', '.join(map(repr, list(total.types)[:10]))}."
    if not total.events and not total.rejected:
        if total.left_out:
            raise InputError(f"{data.events} holds no event of a user: {_why_left_out(total)}.")
        if not total.filtered:
            raise InputError(f"{data.events} holds no events: it is empty, or has only a header.")
        filters = [
            f"data.{name}"
            for name in ("where", "event_types", "min_rating")
            if getattr(data, name) is not None
        ]
        raise InputError(
            f"All {total.filtered:,} events of {data.events} are filtered out by {' and '.join(filters)}."
            + (f" {types}" if data.event_types else "")
        )
    for setting in OPTIONAL_COLUMNS if "item_column" in total.detected else ():
        name = getattr(data.source, setting)
        if name and setting not in total.detected and plain(name) not in map(plain, total.columns):
            raise SchemaError(
                f"No file of {data.events} has a column {name!r} (data.source.{setting}). "
                f"The columns are {', '.join(map(repr, total.columns[:30]))}."
            )
    if absent := [name for name in data.event_types or () if name.lower() not in total.types]:
        total.warnings.append(
            f"No event has the type {' or '.join(map(repr, absent))} (data.event_types). {types}"
        )
    if copies := [file.uri for file, part in zip(listing.files, parts, strict=True) if part.repeated]:
        others = f" and {len(copies) - 1:,} more file(s)" if copies[1:] else ""
        total.warnings.append(
            f"{total.repeated:,} event(s) of {copies[0]}{others} are in an earlier file too, and count once."
        )
    for role in ("user", "item"):
        total.warnings += _compare_id_columns(role, parts, listing)
    return total


def _compare_id_columns(role: str, parts: Sequence[Summary], listing: Listing) -> list[str]:
    """Warns of files that name the column differently, and refuses those that chose unlike among the same."""
    setting = f"{role}_column"
    examples: dict[str, tuple[str, list[str]]] = {}
    for part, file in zip(parts, listing.files, strict=True):
        for name in part.detected.get(setting, ()):
            examples.setdefault(name, (file.uri, part.columns))
    for (ours, (our_uri, our_columns)), (theirs, (their_uri, their_columns)) in combinations(
        examples.items(), 2
    ):
        if ours in their_columns and theirs in our_columns:
            raise SchemaError(
                f"The {role} would be {ours!r} in {our_uri} and {theirs!r} in {their_uri}, though both have "
                f"both columns. Check the export, and set data.source.{setting} to one of them."
            )
    # A file without orders lacks their list, which the others merge with the column of views.
    sources = [set(map(plain, name.split(", "))) for name in examples]
    if not sources or set().union(*sources) in sources:
        return []
    names = " and ".join(map(repr, examples))
    return [f"The files differ in their {role} column: {names} were taken to hold the same ids."]


def _why_left_out(total: Summary) -> str:
    def empty(role: str) -> str:
        names = " or ".join(map(repr, total.detected[f"{role}_column"]))
        return f"have no {role} in {names} (data.source.{role}_column)"

    reasons = {
        "guests": empty("user"),
        "no_item": empty("item"),
        "returns": "are returns (data.keep_returns)",
    }
    return ", and ".join(f"{count:,} rows {reasons[reason]}" for reason, count in total.left_out.items())
