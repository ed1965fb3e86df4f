"""The `data` section: where the events are, and which of them count."""

from collections.abc import Iterable
from datetime import date
from typing import Self

from pydantic import ByteSize, Field, PositiveInt

from rec_pipeline.config.base import Settings
from rec_pipeline.config.source import CatalogueSource, EventSource, Words


class CheckSettings(Settings):
    max_reject_share: float = Field(default=0.01, ge=0, le=1)
    """The run stops if a larger share of the rows is rejected."""
    max_left_out_rise: float = Field(default=0.2, ge=0, le=1)
    """The run stops if a day's share of guests, or of rows without an item, exceeds the usual by more."""
    min_volume_share: float = Field(default=0.5, ge=0, le=1)
    """The volume check fails if the last complete day has less than this share of the usual events."""
    block_on_volume: bool = False
    """Stop the run, and do not only warn, when the volume falls."""
    block_on_future_times: bool = False
    """Stop the run, and do not only warn, when events lie in the future."""


class DataSettings(Settings):
    events: str | None = None
    """The event log: a file, a folder or a glob, on disk or under `gs://`."""
    items: str | None = None
    """The item catalogue, which gives recommendations their titles."""
    source: EventSource = EventSource()
    """How the event log is read, where detection is not enough."""
    catalogue: CatalogueSource = CatalogueSource()
    """How the item catalogue is read, where detection is not enough."""
    where: str | None = Field(default=None, min_length=1)
    """An SQL condition on the source's columns, such as `Quantity < 50`. Other rows count as filtered."""
    event_types: Words | None = Field(default=None, min_length=1)
    """Only events of these types count, in any letter case; by default all do."""
    min_rating: float | None = None
    """Only events with at least this rating count; by default all do."""
    keep_returns: bool = False
    """Count rows with a negative quantity as events; by default they are left out."""
    checks: CheckSettings = CheckSettings()
    """What the events must satisfy before anything is trained."""
    first_date: date | None = None
    """The first as-of date that Dagster offers; by default the day of the first event."""
    lookback_days: PositiveInt | None = None
    """How many days of history count, back from the last event; by default all."""
    min_user_events: PositiveInt = 1
    """Core filter: users with fewer events are left out; 1 turns it off."""
    min_item_events: PositiveInt = 1
    """Core filter: items with fewer events are left out; 1 turns it off."""
    drop_duplicates: bool = False
    """Keep only the first of the events that agree in user, item, time and type."""
    exclude_users: str | None = None
    """A file of user ids that are kept out of every dataset, model and list."""
    recent_days: PositiveInt = 7
    """The window of `recent_events`. Under `leave_one_out`, also of a baseline and of newcomers' lists."""
    memory_limit: ByteSize = Field(default=ByteSize(2 * 1024**3), ge=256 * 1024**2)
    """Memory for sorting and joining events, such as `2GiB`; the rest spills to the temporary folder."""

    _other_paths: tuple[str, ...] = ()

    @property
    def other_paths(self) -> tuple[str, ...]:
        """The store and the models' other files. They are skipped if they lie among the events."""
        return self._other_paths

    def beside(self, paths: Iterable[str]) -> Self:
        """A copy with these as its `other_paths`."""
        copy = self.model_copy()
        copy._other_paths = tuple(sorted(set(paths)))
        return copy
