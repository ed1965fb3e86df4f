"""What published lists promised, and what came of them."""

from datetime import date, timedelta
from typing import Literal, Self

from pydantic import Field

from rec_pipeline.storage.facts import Facts
from rec_pipeline.storage.store import Store

K = 10
"""The places of a list that are scored."""

Interval = tuple[float, float]
"""95%, by the normal approximation."""
Targets = Literal["all", "new", "repeats"]
"""Which of a user's items in the period count: all, or those that the user had not had, or had."""
TARGETS_OF: dict[str, Targets] = {"buy_again": "repeats", "new_to_you": "new"}


class Terms(Facts):
    """How lists are to be scored. They carry it themselves, since `gc` may remove their model first."""

    as_of: date
    """The last day of the events behind them."""
    days: int
    targets: Targets
    target_events: list[str] | None
    promised: dict[str, float] | None
    """The evaluation's metrics, if it tested such lists on such periods."""

    @property
    def last_day(self) -> date:
        """Of the period that the lists were for."""
        return self.as_of + timedelta(days=self.days)

    def are_like(self, other: "Terms") -> bool:
        return all(
            getattr(self, name) == getattr(other, name) for name in ("days", "targets", "target_events")
        )


class Score(Facts):
    """Means over the users with a target; none without such users."""

    users: int
    ndcg: float | None = Field(alias="ndcg@10")
    precision: float | None = Field(alias="precision@10")
    recall: float | None = Field(alias="recall@10")
    mrr: float | None = Field(alias="mrr@10")
    interval: Interval | None
    """Of NDCG."""


class Difference(Facts):
    """Of a mean for each user."""

    treated: float
    held_out: float
    difference: float
    interval: Interval
    relative: float | None
    """The difference as a share of the held-out users' mean."""


class Lift(Facts):
    """Over all users who had a list, active or not: coming back is one of the things that lists can cause."""

    treated_users: int
    held_out_users: int
    events: Difference | None = None
    """Target events. Like the others, it is missing if a group is too small for an interval."""
    active: Difference | None = None
    """The share of users with such an event."""
    value: Difference | None = None
    """The sum of those events' values, if the log has any."""


class Figures(Score):
    """Its own score is that of all returning users, of whom those without a list score 0."""

    personalized: Score
    """Of those who had a list and were not held out, as in the evaluation."""
    kinds: dict[str, Score]
    """Of the other kinds of list, each on its own targets."""
    lift: Lift | None


class Outcome(Figures, Terms):
    version: str
    """Of the lists."""
    bundle: str
    basis: str
    """A hash of all that was scored. When it changes, the lists are scored again."""
    fall: str | None = None
    """A message, if the lists did clearly worse than expected."""


class OutcomesFacts(Facts):
    lists: list[Outcome] = []
    """One for each date, oldest first."""

    @classmethod
    def latest(cls, store: Store) -> Self:
        return cls.of(stored[-1]) if (stored := store.all("outcomes")) else cls()
