"""The `data` section: where the events are, and which of them count."""

from datetime import date

from pydantic import ByteSize, Field, PositiveInt

from rec_pipeline.config.base import Settings


class DataSettings(Settings):
    events: str | None = None
    """The event log: a file, a folder or a glob, on disk or under `gs://`."""
    items: str | None = None
    """The item catalogue, which gives recommendations their titles."""
    first_date: date | None = None
    """The first as-of date that Dagster offers; by default the day of the first event."""
    lookback_days: PositiveInt | None = None
    """How many days of history count, back from the last event; by default all."""
    min_user_events: PositiveInt = 1
    """Core filter: users with fewer events are left out; 1 turns it off."""
    min_item_events: PositiveInt = 1
    """Core filter: items with fewer events are left out; 1 turns it off."""
    drop_duplicates: bool = False
    """Keep only the first of the events that agree in user, item and time."""
    exclude_users: str | None = None
    """A file of user ids that are kept out of every dataset, model and list."""
    recent_days: PositiveInt = 7
    """The window of recent popularity, which is a baseline and the answer for unknown users."""
    memory_limit: ByteSize = Field(default=ByteSize(2 * 1024**3), ge=256 * 1024**2)
    """Memory for sorting and joining events, such as `2GiB`; the rest spills to the temporary folder."""
