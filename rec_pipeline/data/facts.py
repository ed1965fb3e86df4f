"""The facts that the datasets of all tasks have."""

from datetime import date

from pydantic import BaseModel, Field

from rec_pipeline.storage.facts import Facts


class DateRange(BaseModel):
    first_day: date
    last_day: date
    days: int


class HeldOutDays(BaseModel):
    validation: DateRange
    test: DateRange


class DatasetFacts(Facts):
    events: int
    """Or impressions, or edges."""
    train_events: int
    validation_targets: int = Field(alias="validation_users")
    test_targets: int = Field(alias="test_users")
    users: int
    items: int
    last_day: date | None
    """None for a log without times."""
    windows: HeldOutDays | None
    """Of the `time` split."""
