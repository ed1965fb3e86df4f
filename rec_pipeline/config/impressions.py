"""The `impressions` section: which columns a ranker learns from, and how."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from rec_pipeline.config.base import Settings
from rec_pipeline.config.source import Words

BY_NAME = ("labels", "categorical", "vectors")
"""Settings that are mappings by name, but can also be given as a plain list of names."""


def as_named(given: Any) -> Any:
    """Turns a list of names into a mapping with default options. Any other value is returned unchanged."""
    if isinstance(given, str):
        given = [name.strip() for name in given.split(",")]
    if isinstance(given, list | tuple) and all(isinstance(name, str | int) for name in given):
        return {str(name): {} for name in given}
    return given


class _OfColumn(Settings):
    column: str = ""
    """Where it is read from; by default the column of its own name."""


class Label(_OfColumn):
    positive: Words | None = Field(default=None, min_length=1)
    """The values that count as positive; by default `true`, `yes` and numbers above 0."""
    positive_weight: PositiveFloat = 1.0
    """Multiplies the loss of its positives. The probabilities are corrected for it."""
    score_weight: float = 1.0
    """The final score is the sum of each label's probability times this, which can be negative."""


class Category(_OfColumn):
    table: str = ""
    """Features that name the same table share its vocabulary and vectors; by default each has its own."""
    buckets: PositiveInt | None = None
    """Hash the values onto this many rows, in place of a vocabulary."""
    min_count: PositiveInt = 2
    """Rarer values share one row, which is also used for new values."""
    max_size: PositiveInt = 1_000_000
    """The vocabulary keeps only so many of the commonest values."""
    multi: bool = False
    """A row has any number of values: a list, or text with `impressions.separator` between them."""
    weights: str | None = None
    """With `multi`, the column that has a number for each value."""
    pooling: Literal["mean", "sum"] = "mean"
    """With `multi`, how the values' vectors become one. Their weights count in both."""

    @model_validator(mode="after")
    def _weights_need_multi(self) -> Self:
        if self.weights and not self.multi:
            raise ValueError("weights needs multi: true")
        return self


class Vector(_OfColumn):
    size: PositiveInt | None = None
    """The column holds vectors of so many numbers."""
    model: str | None = None
    """In place of `size`: the column holds ids, whose vectors come from this graph model of the project."""
    node_type: str = "item"
    """The node type of those ids in the graph."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.size is None) == (self.model is None):
            raise ValueError("give either size or model")
        return self


class ImpressionSettings(Settings):
    labels: dict[str, Label] = Field(default={})
    """What is predicted, by name. Here and under `categorical`, a list of columns takes the defaults."""
    dense: Words = ()
    """Columns with a number."""
    categorical: dict[str, Category] = Field(default={})
    vectors: dict[str, Vector] = Field(default={})
    separator: str = Field(default="|", min_length=1)
    """The separator between the values of a multi-valued field."""
    weight_column: str | None = None
    """The column with each example's weight in the loss and in the metrics."""
    negative_rate: float = Field(default=1.0, gt=0, le=1)
    """Training keeps this share of the negatives. The probabilities are corrected for it."""
    user_column: str | None = None
    """The column with the user's id, for `data.exclude_users`, for re-ranking, and beside the scores."""
    item_column: str | None = None
    """The column with the item's id."""
    id_columns: Words = ()
    """More columns to put beside the scores, such as a request's id."""
    of_user: Words = ()
    """Feature columns that describe the user. Re-ranking takes each user's latest values."""
    of_item: Words = ()
    """Feature columns that describe the item."""
    history: dict[str, PositiveInt] = Field(default={})
    """Columns that re-ranking fills with so many of the user's latest items: `{last_item: 1}`."""
    context: dict[str, str] = Field(default={})
    """Values that re-ranking gives to other columns, unless a request has its own: `{position: 1}`."""

    @field_validator(*BY_NAME, mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        """Sorts the entries by name, so that equal declarations give equal weights."""
        if not isinstance(given := as_named(given), dict):
            return given
        named: dict[str, Any] = {str(name): {} if own is None else own for name, own in given.items()}
        return {
            name: {**own, "column": own.get("column") or name} if isinstance(own, dict) else own
            for name, own in sorted(named.items())
        }

    @property
    def feature_columns(self) -> set[str]:
        features = [*self.categorical.values(), *self.vectors.values()]
        weights = [one.weights for one in self.categorical.values() if one.weights]
        return {*self.dense, *(one.column for one in features), *weights}

    @model_validator(mode="after")
    def _no_label_is_a_feature(self) -> Self:
        if given_away := sorted(self.feature_columns & {label.column for label in self.labels.values()}):
            raise ValueError(f"the column {given_away[0]!r} is both a label and a feature")
        return self

    @model_validator(mode="after")
    def _shared_tables_agree(self) -> Self:
        first: dict[str, Category] = {}
        for name, own in self.categorical.items():
            other = first.setdefault(own.table or name, own)
            if any(getattr(own, key) != getattr(other, key) for key in ("buckets", "min_count", "max_size")):
                raise ValueError(
                    f"the features of the table {own.table or name!r} "
                    "differ in buckets, min_count or max_size"
                )
        return self

    @model_validator(mode="after")
    def _reranking_names_features(self) -> Self:
        for key in ("of_user", "of_item", "history", "context"):
            if unknown := sorted(set(getattr(self, key)) - self.feature_columns):
                raise ValueError(f"impressions.{key} names {unknown[0]!r}, which no feature reads")
        for side in ("user", "item"):
            if getattr(self, f"of_{side}") and not getattr(self, f"{side}_column"):
                raise ValueError(f"impressions.of_{side} needs impressions.{side}_column")
        return self
