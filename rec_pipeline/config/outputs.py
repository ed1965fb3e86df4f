"""The sections about what a run puts out: `evaluation`, `recommend` and `tracking`."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator

from rec_pipeline.config.base import Settings
from rec_pipeline.config.source import Words, listed

SourceName = Literal["model", "buy_again", "trending", "co_occurrence", "ease", "content"]
SOURCE_NAMES: tuple[SourceName, ...] = get_args(SourceName)
ALL_SOURCES = "all"
ListKind = Literal["for_you", "buy_again", "new_to_you"]
LIST_KINDS: tuple[ListKind, ...] = get_args(ListKind)
LIST_SETTINGS = ("k", "lists", "reasons", "holdout", "filters", "diversity", "new_items")
"""The settings of `recommend` that lists are stored with, and that commands on a finished model inherit."""
_SHORTEST_TESTED_LIST = 100


class EvaluationSettings(Settings):
    cutoffs: tuple[PositiveInt, ...] = (10, 50)
    """The K of Recall@K, NDCG@K, MRR@K and Precision@K, or of Hits@K. 10 is always among them."""
    resamples: PositiveInt = 1000
    """Bootstrap resamples behind each 95% interval."""
    request_time: Literal["as_of", "target"] = "as_of"
    """When HSTU is asked under `leave_one_out`: at the end of the last day, or at the target's own time."""

    @field_validator("cutoffs")
    @classmethod
    def _with_ten(cls, cutoffs: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted({10, *cutoffs}))

    @property
    def list_length(self) -> int:
        """Of the lists that are tested in periods. A target further down is a miss."""
        return max(_SHORTEST_TESTED_LIST, *self.cutoffs)


class Rerank(Settings):
    model: str
    """A ranker of the project. Its champion orders the candidates, once the gate has passed the pair."""
    candidates: PositiveInt = 50
    """How many of the retriever's best items it is given."""


class Diversity(Settings):
    column: str
    """The catalogue's column of categories. Of several values in a cell, the first counts."""
    max_items: PositiveInt = 2
    """A list has at most so many items of one category."""


class NewItems(Settings):
    share: float = Field(gt=0, le=1)
    """The share of a list's places that go to new items: with 0.2, every fifth."""
    max_users: NonNegativeInt = 5
    """An item is new until more users than this have had it."""


class RecommendSettings(Settings):
    k: PositiveInt = 10
    """Length of each user's or node's list in `recommendations`."""
    horizon_days: PositiveInt | None = None
    """The days that a list is for, and tested on. By default 7; less for a short log or short-lived items."""
    sources: Annotated[tuple[SourceName | str, ...], BeforeValidator(listed), Field(min_length=1)] | None = (
        None
    )
    """Any of these and of plug-ins, or `all` that apply. By default `all`; under `leave_one_out`, `model`."""
    network: Literal["period", "next_item"] = "period"
    """What the network predicts under the `time` split. For a period, its scores have priors from counts."""
    search: Literal["auto", "exact", "faiss"] = "auto"
    """How the network's best items are found. `auto` is `faiss` on a CPU with over 50,000 items."""
    filter_seen: Literal["auto"] | bool = "auto"
    """Leave out items that the user has had. With `auto`, they compete where the log has repeats."""
    target_events: Annotated[Words, Field(min_length=1)] | None = None
    """The event types to predict, such as `[purchase]`; by default all. The others still inform."""
    lists: Annotated[tuple[ListKind, ...], BeforeValidator(listed), Field(min_length=1)] = ("for_you",)
    """The kinds of list to write each night. The server gives all kinds."""
    reasons: bool = False
    """Add the columns `source` and `because_of` to the nightly lists. The server always gives reasons."""
    holdout: float = Field(default=0, ge=0, lt=1)
    """The share of users who get the trending list instead of their own, to measure the lift."""
    allow_items: str | None = None
    """A file of item ids. Only these are recommended, in the lists and by `serve`."""
    block_items: str | None = None
    """A file of item ids that are never recommended."""
    filters: tuple[str, ...] = ()
    """What every listed item must match in the catalogue, such as `["in_stock:true", "price:..50"]`."""
    diversity: Diversity | None = None
    new_items: NewItems | None = None
    rerank: Rerank | None = None
    candidates: str | None = None
    """The rows that a ranker scores in `recommendations`; by default the test impressions."""
    node_types: Words | None = None
    """The nodes whose neighbours a graph lists in `recommendations`; by default all."""

    @field_validator("lists")
    @classmethod
    def _for_you_first(cls, kinds: tuple[ListKind, ...]) -> tuple[ListKind, ...]:
        return tuple(sorted(dict.fromkeys(kinds), key=lambda kind: kind != "for_you"))


class TrackingSettings(Settings):
    loggers: tuple[Literal["tensorboard", "wandb", "mlflow"], ...] = ("tensorboard",)
    """Who receives the training figures. W&B and MLflow read their usual environment variables."""
    project: str = "rec-pipeline"
    """The W&B project, and the MLflow experiment."""
    log_every: PositiveInt = 100
    """Optimizer steps between two sets of figures."""
    weight_reductions: tuple[Literal["norm", "mean", "max_abs"], ...] = ("norm",)
    """What is logged about the weights, as `model/REDUCTION/NAME`."""
    weight_prefixes: tuple[str, ...] = ("",)
    """Only parameters whose names start with one of these are logged; a table is named `tables.NAME`."""
