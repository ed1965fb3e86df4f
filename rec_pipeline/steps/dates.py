"""Which as-of date a run is for, and where Dagster's partitions begin."""

from datetime import UTC, date, datetime

from rec_pipeline.config.project import Project
from rec_pipeline.data.events import Events
from rec_pipeline.data.summary import EPOCH
from rec_pipeline.errors import InputError
from rec_pipeline.storage.store import Store


def today() -> date:
    return datetime.now(UTC).date()


def choose_as_of(events: Events, project: Project, wanted: date | None) -> date:
    """By default the last complete day with events."""
    as_of = wanted or events.default_as_of(today())
    if as_of > today():
        raise InputError(f"--as-of {as_of} lies in the future: it is {today()} in UTC.")
    if project.data.first_date and as_of < project.data.first_date:
        raise InputError(f"The as-of date {as_of} is before data.first_date ({project.data.first_date}).")
    return as_of


def first_date(project: Project, events: Events | None = None) -> date:
    """The setting, or else the first day of `events`, or of the events that the store took in last."""
    if project.data.first_date:
        return project.data.first_date
    store = Store(project.store)
    if not events and (stored := store.all("events")):
        events = Events(store, stored[-1])
    if not events:
        return EPOCH.date()
    return min(events.first_day or events.artifact.manifest.created.date(), today())
