"""What a ranker is built from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import Field

from rec_pipeline.config.impressions import Category, ImpressionSettings
from rec_pipeline.config.rankers import RankerSettings
from rec_pipeline.data.records.vocabulary import table_names
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.training.spec import ModelSpec

FOR_SCORING: Any = {"labels": {"__all__": {"score_weight"}}, "history": True, "context": True}
"""The parts of `impressions` that no weight depends on. Only a bundle has them."""

_FIRST_DEVIATION = 0.05


@dataclass(frozen=True)
class Sparse:
    """A categorical feature."""

    name: str
    table: str
    declared: Category


def sparse_features(declared: ImpressionSettings) -> list[Sparse]:
    """The categorical features, sorted by table. The pooled vectors come in this order."""
    tables = table_names(own.table or name for name, own in declared.categorical.items())
    features = [Sparse(name, tables[own.table or name], own) for name, own in declared.categorical.items()]
    return sorted(features, key=lambda feature: feature.table)


class RankerSpec(ModelSpec):
    model: RankerSettings = Field(discriminator="kind")
    impressions: ImpressionSettings
    vector_sizes: dict[str, int] = Field(default={})
    """The width of each feature's vectors that come from a graph."""
    vector_spaces: dict[str, str] = Field(default={})
    """The vector space of each such feature. A warm start needs the same spaces."""

    @cached_property
    def sparse(self) -> list[Sparse]:
        return sparse_features(self.impressions)

    def tables(self, vocabulary_size: Callable[[str], int]) -> list[TableSpec]:
        specs, weighted = [], any(feature.declared.multi for feature in self.sparse)
        for table, own in {feature.table: feature.declared for feature in self.sparse}.items():
            features = tuple(f"f{number}" for number, one in enumerate(self.sparse) if one.table == table)
            rows = own.buckets or vocabulary_size(table)
            specs.append(
                TableSpec(table, rows, self.model.width, _FIRST_DEVIATION, features, weighted, "bags")
            )
        return specs

    @property
    def corrections(self) -> list[float]:
        """Added to each label's logit, these undo the down-sampling and the positives' weight."""
        declared = self.impressions
        return [math.log(declared.negative_rate / own.positive_weight) for own in declared.labels.values()]

    @property
    def shape(self) -> dict[str, Any]:
        learned = {"labels", "dense", "categorical", "vectors", "negative_rate"}
        return self.model_dump(mode="json", exclude={"model": {"dropout"}, "impressions": True}) | (
            self.impressions.model_dump(mode="json", include=learned)
        )
