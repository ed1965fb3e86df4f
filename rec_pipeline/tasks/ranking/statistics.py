"""Statistics, vocabularies and the latest features of users and items, from a ranker's training rows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from rec_pipeline.config.impressions import Category, ImpressionSettings
from rec_pipeline.data.records.dataset import FeatureStats
from rec_pipeline.data.records.vocabulary import Counts
from rec_pipeline.errors import InputError
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import write_parquet
from rec_pipeline.tables.stored import ids_name
from rec_pipeline.tasks.ranking.facts import ImpressionDatasetFacts
from rec_pipeline.tasks.ranking.fields import WEIGHT, feature_fields, key, label_key
from rec_pipeline.tasks.ranking.spec import sparse_features

STATISTICS = "features/statistics.json"
MISSING, OTHER = 0, 1
RESERVED = ("", " (other)")
"""The ids of a vocabulary's first two rows: for no value, and for a rare or new one."""


class Statistics(BaseModel):
    means: list[float]
    """The means of the dense features' signed logarithms."""
    deviations: list[float]
    rates: dict[str, float]
    """By label: the share of positives."""


def profiles_name(side: str) -> str:
    return f"features/{side}s.parquet"


def vectors_name(number: int) -> str:
    """The file for the feature at that index of `impressions.vectors`."""
    return f"features/vectors-{number}.parquet"


def signed_logs(columns: list[pa.Array | pa.ChunkedArray], rows: int) -> np.ndarray:
    """float32 `[rows, columns]`: sign(x)·ln(1 + |x|), and 0 for what is missing or not finite."""
    numbers = np.empty((len(columns), rows), np.float32)
    for row, column in zip(numbers, columns, strict=True):
        row[:] = column.to_numpy(zero_copy_only=False)
    numbers[~np.isfinite(numbers)] = 0
    return np.copysign(np.log1p(np.abs(numbers)), numbers).T


def labels_of(rows: pa.Table, labels: list[str]) -> np.ndarray:
    """bool `[rows, labels]`."""
    return np.column_stack([rows[label_key(label)].to_numpy() for label in labels])


def weights_of(rows: pa.Table) -> np.ndarray:
    return rows[WEIGHT].to_numpy() if WEIGHT in rows.column_names else np.ones(len(rows), np.float32)


class ImpressionStats(FeatureStats):
    dataset_facts = ImpressionDatasetFacts

    def __init__(self, declared: ImpressionSettings) -> None:
        self._declared, self._sparse = declared, sparse_features(declared)
        self._rows, self._weight = 0, 0.0
        self._sums, self._squares = np.zeros((2, len(declared.dense)))
        self._positives = np.zeros(len(declared.labels))
        self._counts: dict[str, Counts] = defaultdict(Counts)
        self._latest = dict(_profiled(declared))

    def trains(self, rows: pa.Table, random: np.random.Generator) -> np.ndarray:
        """Marks the rows that survive down-sampling. A row that is positive for any label always does."""
        positive = labels_of(rows, list(self._declared.labels)).any(1)
        return positive | (random.random(len(rows)) < self._declared.negative_rate)

    def add(self, rows: pa.Table) -> None:
        logs = signed_logs([rows[key("number", column)] for column in self._declared.dense], len(rows))
        self._rows += len(rows)
        self._sums += logs.sum(0, dtype=np.float64)
        self._squares += np.square(logs, dtype=np.float64).sum(0)
        weights = weights_of(rows).astype(np.float64)
        self._weight += weights.sum()
        self._positives += weights @ labels_of(rows, list(self._declared.labels))
        for feature in self._sparse:
            if not (own := feature.declared).buckets:
                values = rows[key("categories" if own.multi else "category", own.column)]
                self._counts[feature.table].add(pc.list_flatten(values) if own.multi else values)
        for latest in self._latest.values():
            latest.add(rows)

    def write(self, draft: Draft) -> dict[str, Any]:
        for name, positives in zip(self._declared.labels, self._positives, strict=True):
            if np.isclose(positives, (0, self._weight), rtol=1e-12, atol=0).any():
                raise InputError(
                    f"The label {name} is {'positive in every' if positives else 'positive in no'} "
                    f"training row. Check impressions.labels.{name}.positive."
                )
        means = self._sums / self._rows
        statistics = Statistics(
            means=means.tolist(),
            deviations=np.sqrt(np.maximum(self._squares / self._rows - means**2, 0)).tolist(),
            rates=dict(zip(self._declared.labels, (self._positives / self._weight).tolist(), strict=True)),
        )
        draft.write(STATISTICS, statistics.model_dump_json().encode())
        sizes = {}
        for table, own in {feature.table: feature.declared for feature in self._sparse}.items():
            ids = self._ids(table, own)
            write_parquet(draft, ids_name(table), pa.table({"id": ids, "trained": np.ones(len(ids), bool)}))
            sizes[table] = len(ids)
        counts = {"users": 0, "items": 0}
        for side, latest in self._latest.items():
            write_parquet(draft, profiles_name(side), profiles := latest.table())
            counts[f"{side}s"] = len(profiles)
        return counts | {"table_rows": sizes, "positive_rates": statistics.rates}

    def _ids(self, table: str, own: Category) -> pa.Array:
        if own.buckets:
            return pa.array(np.arange(own.buckets))
        counts, reserved = self._counts[table].table(), pa.array(RESERVED)
        common = counts["id"].filter(pc.greater_equal(counts["count"], own.min_count))
        common = common.filter(pc.invert(pc.is_in(common, reserved)))
        return pa.concat_arrays([reserved, *common[: own.max_size].chunks])


class _Latest:
    """For each id, the fields of its latest row. The first column is the id."""

    def __init__(self, fields: list[str]) -> None:
        self._fields = fields
        self._parts: list[pa.Table] = []

    def add(self, rows: pa.Table) -> None:
        self._parts.append(rows.select([*self._fields, "time"]).filter(rows[self._fields[0]].is_valid()))
        if sum(map(len, self._parts[1:])) > 2 * len(self._parts[0]) + 2**16:
            self._parts = [self._merged()]

    def table(self) -> pa.Table:
        return self._merged().drop_columns("time").sort_by(self._fields[0])

    def _merged(self) -> pa.Table:
        rows = pa.concat_tables(self._parts).sort_by("time")
        numbered = pa.table({"id": rows.column(0), "row": np.arange(len(rows))})
        return rows.take(numbered.group_by("id").aggregate([("row", "max")])["row_max"])


def _profiled(declared: ImpressionSettings) -> Iterator[tuple[str, _Latest]]:
    sides = {
        "user": (declared.user_column, declared.of_user),
        "item": (declared.item_column, declared.of_item),
    }
    for side, (column, described) in sides.items():
        if column:
            fields = [field.key for field in feature_fields(declared) if field.column in described]
            yield side, _Latest(list(dict.fromkeys([key("id", column), *fields])))
