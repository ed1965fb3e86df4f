"""What a recommender adds to the facts of each kind of artifact."""

from datetime import date
from typing import Literal

from pydantic import BaseModel

from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.data.sequences import DAY, as_of_time, day_number, end_of
from rec_pipeline.evaluation.facts import RankEvaluationFacts, ScoreFacts
from rec_pipeline.lifecycle.facts import EmbeddingFacts, FeatureFacts
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.storage.facts import Facts, Omittable

_USUAL_REPEAT_SHARE = 0.01


class PeriodFacts(BaseModel):
    horizon_days: int
    sessions: bool
    """Users do not return, so what is predicted is the rest of a session."""
    short_lived: bool = False
    """The items' ages, and neither the log's length nor a setting, made the horizon shorter than a week."""
    target_types: list[int] | None
    """Numbers into `event_types`; none if all events are targets."""
    repeat_share: float
    """Of the validation targets: those that the user had had before."""
    short_validation: bool = False
    """It is for the network alone, and holds no more labels for a blend."""
    stopping_periods: int | None = None
    """So many validation periods, or else all, judge a network for the period. They are the first, where it
    is nearly as fresh as when it serves."""


class SequenceDatasetFacts(DatasetFacts):
    train_users: int
    guest_events: int = 0
    """Those of the part `guests`, which exists if there are any. No other fact counts them."""
    item_rows: int
    """The `items`, and those that only guests had or that the filters left without events."""
    dropped: dict[str, int]
    """Events left out, by the setting that did it."""
    event_types: list[str] = []
    """The names that the numbers in `Sequences.columns["types"]` stand for."""
    periods: PeriodFacts | None = None
    """Without them, a held-out row has one target."""

    def cuts(self, part: Literal["validation", "test"]) -> range:
        """The time at which each period of the part starts. Without periods, in the log by position."""
        if not (self.periods and self.windows):
            start = as_of_time(self.last_day) - (2 if part == "validation" else 1) * DAY
            return range(start, start + DAY, DAY)
        days = getattr(self.windows, part)
        return range(day_number(days.first_day) * DAY, end_of(days.last_day), self.periods.horizon_days * DAY)

    def filters_seen(self, setting: Literal["auto"] | bool) -> bool:
        """What `recommend.filter_seen` means for this dataset."""
        if setting != "auto":
            return setting
        return not self.periods or self.periods.repeat_share < _USUAL_REPEAT_SHARE


class SourcesFacts(Facts):
    sources: list[str]
    cuts: list[date]
    """The days at whose start the counts were frozen."""


class BlendFacts(Facts):
    sources: list[str]
    """Those that the lists come from. With one there are no trees."""
    reason: str
    trained_through: date | None = None
    """The last day of the labels behind the evaluated trees."""
    lists: int = 0
    """Those that had a target among their candidates."""
    validation: dict[str, float] = {}
    """The early-stopping metric of the `blend` and of each source, on users that it had not learned from.
    The blend's is that of rough trees, unless those lost."""
    gains: dict[str, float] = {}
    """Each feature's share of the trees' gain, the largest first."""


class SequenceIncrementFacts(Facts):
    new_users: int
    replayed_users: int
    new_items: int


class CatalogueFeatureFacts(FeatureFacts):
    rejected: int
    without_text: int
    without_features: int
    dense_size: int


class ItemEmbeddingFacts(EmbeddingFacts):
    width: int
    cold_items: Omittable[int] = None
    """Like the next, only of a model that reads features."""
    uncatalogued_items: Omittable[int] = None


class PopularityShares(BaseModel):
    """The shares that fall into each fifth of the catalogue, the most popular first."""

    listed: list[float]
    targets: list[float]


class Contribution(BaseModel):
    """Shares of the targets that a blend put into the top 10."""

    proposed: float
    proposed_alone: float


class KindFacts(BaseModel):
    """A kind of list on its own targets, at a cutoff of 10."""

    lists: int
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]]


class RecommenderEvaluationFacts(RankEvaluationFacts):
    by_popularity: PopularityShares
    periods: Omittable[int] = None
    contributions: dict[str, Contribution] = {}
    """By source."""
    blend: BlendFacts | None = None
    metrics_by_counts: Omittable[dict[str, dict[str, float]]] = None
    """Under `leave_one_out`: with counts `with_validation` events, as are all other figures, and without."""
    kinds: dict[str, KindFacts] = {}
    """Of `buy_again`, `new_to_you` and `together`, those that had targets."""
    shaped: dict[str, dict[str, float]] = {}
    """The metrics at 10 with `diversity`, with `new_items` and with `both`, as far as they are set."""


class RerankingFacts(ScoreFacts):
    candidates: int
    retrieved_share: float
    """Of the targets."""


class RecommenderBundleFacts(BundleFacts):
    titled_items: int
    onnx_largest_error: float
    sources: list[str] = ["model"]
    """Those that the lists come from."""
    search: Literal["exact", "faiss"] = "exact"
    """How the network's items were found when it was evaluated."""
    affinity_weight: Omittable[float] = None
    """Of a network with a period head."""
