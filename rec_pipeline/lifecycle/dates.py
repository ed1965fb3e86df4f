"""Which as-of date a run is for, and where Dagster's partitions begin and end."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache

from rec_pipeline.config.project import Project
from rec_pipeline.data.events import Events
from rec_pipeline.data.summary import EPOCH
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.lifecycle.watching import look_at_sources
from rec_pipeline.storage.store import Store

_ENDED_AFTER = timedelta(days=30)


def today() -> date:
    return datetime.now(UTC).date()


def choose_as_of(events: Events, project: Project, wanted: date | None) -> date:
    """The `wanted` date, or by default the last complete day that has more than stray events."""
    as_of = wanted or events.default_as_of(today())
    if as_of > today():
        raise InputError(f"--as-of {as_of} lies in the future: it is {today()} in UTC.")
    if project.data.first_date and as_of < project.data.first_date:
        raise InputError(f"The as-of date {as_of} is before data.first_date ({project.data.first_date}).")
    return as_of


def redating(pipeline: Pipeline) -> Callable[[date], date]:
    """A function that moves a promotion's last day back to the last active day in the current log.

    Otherwise a model that was dated by stray or withdrawn events would outrank all later ones.
    """

    @cache
    def present() -> Events | None:
        with suppress(InputError):
            if events := look_at_sources(pipeline)[1]:
                return events
        return _last_ingested(pipeline.store)

    return lambda day: events.cutoff(day) if (events := present()) else day


def _last_ingested(store: Store) -> Events | None:
    return Events(store, stored[-1]) if (stored := store.all("events")) else None


def first_date(project: Project, events: Events | None = None) -> date:
    """`data.first_date`, or else the first day of `events` or of the store's latest ingested events."""
    if project.data.first_date:
        return project.data.first_date
    if not (events := events or _last_ingested(Store(project.store))):
        return EPOCH.date()
    return min(events.first_day or events.artifact.manifest.created.date(), today())


def last_date(project: Project) -> date | None:
    """The last day of an ingested log that ended long ago. `None` if later dates are to be expected."""
    if project.automation.cron or project.automation.watch:
        return None
    events = _last_ingested(Store(project.store))
    if not (events and (active := events.last_active_day(today()))):
        return None
    # A thin last day still counts, and a stray date long after it does not.
    last = max(day for day in events.daily_counts() if day <= active + timedelta(days=7))
    return last if (project.data.first_date or last) <= last < today() - _ENDED_AFTER else None
