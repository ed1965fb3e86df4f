"""The `split` section: which events are held out."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from rec_pipeline.config.base import Settings


class _Split(Settings):
    max_validation_users: PositiveInt = 25_000
    """Validation takes a seeded sample of this many users when there are more."""
    max_test_users: PositiveInt = 100_000
    """The test takes a seeded sample of this many users when there are more."""
    seed: NonNegativeInt = 0
    """Seeds the choice of held-out users and targets."""


class TimeSplit(_Split):
    kind: Literal["time"] = "time"
    """Global cut-offs: the last days test, and the days before them validate."""
    validation_days: PositiveInt | None = None
    """Length of the validation window; by default the shortest that holds `min_users`."""
    test_days: PositiveInt | None = None
    """Length of the test window; by default the shortest that holds `min_users`."""
    min_users: PositiveInt = 1000
    """How many users a window of default length should hold."""


class LeaveOneOutSplit(_Split):
    kind: Literal["leave_one_out"] = "leave_one_out"
    """Each user's last event tests and the one before validates, as in papers."""


Split = TimeSplit | LeaveOneOutSplit
