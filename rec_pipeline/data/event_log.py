"""The files that make up the event log."""

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.reading.listing import Listing, list_tables
from rec_pipeline.data.summary import Summary
from rec_pipeline.errors import InputError


def find_log(data: DataSettings, store_uri: str | None = None) -> Listing:
    """The files of `data.events`, without the project's other files that may lie among them."""
    if data.events is None:
        raise InputError("No event log is named. Pass --events, or set data.events.")
    others = [uri for uri in (data.items, data.exclude_users, store_uri) if uri]
    return list_tables(data.events, "data.events", recbole_suffix=".inter", others=others)


def require_rows(total: Summary, data: DataSettings) -> None:
    """Refuses a log that gives nothing. One that gives only rejects is left to the check on their share."""
    if total.events or total.rejected:
        return
    if not total.filtered:
        raise InputError(f"{data.events} holds no events: it is empty, or has only a header.")
    filters = [f"data.{name}" for name in ("event_types", "min_rating") if getattr(data, name) is not None]
    raise InputError(
        f"All {total.filtered:,} events of {data.events} are filtered out by {' and '.join(filters)}. "
        + " ".join(total.warnings[:3])
    )
