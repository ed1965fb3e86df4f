"""The `split` section: which events are held out."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from rec_pipeline.config.base import Settings


class _Split(Settings):
    max_validation_users: PositiveInt = 25_000
    """Validation takes a seeded sample of this many users, impressions or edges when there are more."""
    max_test_users: PositiveInt = 100_000
    """The test takes a seeded sample of this many when there are more."""
    seed: NonNegativeInt = 0
    """Seeds the choice of held-out users and targets."""


class TimeSplit(_Split):
    kind: Literal["time"] = "time"
    """Global cut-offs: the last days test, and the days before them validate."""
    validation_days: PositiveInt | None = None
    """Length of the validation window, which a recommender cuts to whole periods; by default chosen."""
    test_days: PositiveInt | None = None
    """Length of the test window, likewise. By default the shortest that holds `min_users`."""
    min_users: PositiveInt = 1000
    """How many users, impressions or edges a window of default length should hold."""


class LeaveOneOutSplit(_Split):
    kind: Literal["leave_one_out"] = "leave_one_out"
    """Each user's last event tests and the one before validates, as in papers."""


class GivenSplit(_Split):
    kind: Literal["given"] = "given"
    """Impressions or edges without times. Each file's name says which part it belongs to."""
    train: str | None = None
    """A glob below `data.events`; by default names with `train` or `.data`, or else all other files."""
    validation: str | None = None
    """By default names with `valid`, `validation`, `val` or `dev`."""
    test: str | None = None
    """By default names with `test`."""
    share: float = Field(default=0.1, gt=0, lt=0.5)
    """A held-out part without files of its own takes this share of the training files' rows."""


Split = TimeSplit | LeaveOneOutSplit | GivenSplit
