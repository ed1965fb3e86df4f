"""From fields to a ranker's inputs. Training, evaluation and serving all use this one piece of code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from rec_pipeline.data.hashing import hash_texts
from rec_pipeline.data.reading.table import flags
from rec_pipeline.data.reading.typed import lengths_of
from rec_pipeline.data.reading.values import is_blank
from rec_pipeline.data.records.rows import Ragged, Rows
from rec_pipeline.data.records.vocabulary import Vocabulary, by_distinct
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tables.stored import ids_name, vectors_of
from rec_pipeline.tasks.ranking.fields import as_category, field_of, key
from rec_pipeline.tasks.ranking.spec import RankerSpec, Sparse
from rec_pipeline.tasks.ranking.statistics import (
    MISSING,
    OTHER,
    STATISTICS,
    Statistics,
    signed_logs,
    vectors_name,
)
from rec_pipeline.training.batch import Batch

_LIMIT = 5
_LEAST_DEVIATION = 1e-4
"""A feature that varied less in training is passed on as 0, since no weight has learned its effect."""


@dataclass
class Inputs(Batch):
    """The inputs of `n` impressions that do not come from embedding tables."""

    dense: Tensor
    """`[n, dense features]`."""
    vectors: list[Tensor]
    """`[n, size]` for each vector feature, with zeros where it is missing."""

    def rows(self, rows: slice) -> "Inputs":
        return Inputs(self.dense[rows], [vectors[rows] for vectors in self.vectors])


class FeatureEncoder:
    def __init__(self, spec: RankerSpec, with_stats: Artifact, with_vectors: Artifact | None) -> None:
        """Takes a dataset and its `item_features`, or else one checkpoint or bundle for both."""
        self._spec, self._declared, self._sparse = spec, spec.impressions, spec.sparse
        statistics = Statistics.model_validate_json(with_stats.read(STATISTICS))
        self._means, deviations = np.array([statistics.means, statistics.deviations], np.float32)
        self._scales = (deviations >= _LEAST_DEVIATION) / np.maximum(deviations, _LEAST_DEVIATION)
        self._vocabularies = {
            table: Vocabulary(read_parquet(with_stats, ids_name(table), ["id"])["id"])
            for table in {feature.table for feature in self._sparse if not feature.declared.buckets}
        }
        self._weighted = any(feature.declared.multi for feature in self._sparse)
        self._pretrained = {}
        for number, (name, vector) in enumerate(self._declared.vectors.items()):
            if vector.model and with_vectors:
                table = read_parquet(with_vectors, vectors_name(number))
                self._pretrained[name] = (
                    Vocabulary(as_category(table["id"].combine_chunks())),
                    np.pad(vectors_of(table), ((0, 1), (0, 0))),
                )

    @property
    def tables(self) -> list[TableSpec]:
        return self._spec.tables(lambda table: len(self._vocabularies[table]))

    @property
    def vocabularies(self) -> list[tuple[str, Vocabulary]]:
        """Each column of ids or categories that is not hashed, with the values that the model knows."""
        listed = [one for one in self._sparse if not one.declared.buckets]
        return [(one.declared.column, self._vocabularies[one.table]) for one in listed] + [
            (self._declared.vectors[name].column, ids) for name, (ids, _) in self._pretrained.items()
        ]

    def encode(self, fields: pa.Table) -> Rows:
        logs = signed_logs(
            [field_of(fields, key("number", name)) for name in self._declared.dense], len(fields)
        )
        singles = [feature for feature in self._sparse if not feature.declared.multi]
        ids = np.empty((len(singles), len(fields)), np.int32)
        for row, feature in zip(ids, singles, strict=True):
            row[:] = self._rows_of(feature)(field_of(fields, key("category", feature.declared.column)))
        arrays = {"dense": ((logs - self._means) * self._scales).clip(-_LIMIT, _LIMIT), "ids": ids.T}
        for name, vector in self._declared.vectors.items():
            if vector.size:
                lists = field_of(fields, key("numbers", vector.column))
                arrays[f"vectors/{name}"] = matrix = np.zeros((len(fields), vector.size), np.float32)
                whole = lengths_of(lists) == vector.size
                matrix[whole] = lists.filter(whole).flatten().to_numpy().reshape(-1, vector.size)
            else:
                column = field_of(fields, key("category", vector.column))
                arrays[f"vectors/{name}"] = self._pretrained[name][0].numbers(column)
        bags = {one.name: self._bag(fields, one) for one in self._sparse if one.declared.multi}
        return Rows({name: np.ascontiguousarray(values) for name, values in arrays.items()}, bags)

    def inputs(self, rows: Rows) -> Inputs:
        vectors = [
            self._pretrained[name][1][rows[f"vectors/{name}"]] if vector.model else rows[f"vectors/{name}"]
            for name, vector in self._declared.vectors.items()
        ]
        return Inputs(torch.from_numpy(rows["dense"]), list(map(torch.from_numpy, vectors)))

    def bags(self, rows: Rows) -> dict[str, Tensor]:
        """The lookup's ids in the form that `tables.bags` describes. Empty for a model without tables."""
        if not self._sparse:
            return {}
        singles = rows["ids"].T.astype(np.int64, order="C")
        if not self._weighted:
            return _tensors(ids=singles.ravel(), lengths=np.ones_like(singles))
        features = self.ragged(rows)
        return _tensors(
            ids=np.concatenate([own.ids for own in features]).astype(np.int64),
            weights=np.concatenate([own.weights for own in features]),
            lengths=np.stack([np.diff(own.offsets) for own in features]),
        )

    def ragged(self, rows: Rows) -> Sequence[Ragged]:
        """Each categorical feature's bags, in the spec's order."""
        singles, offsets, ones = iter(rows["ids"].T), np.arange(len(rows) + 1), np.ones(len(rows), np.float32)
        return [
            rows.lists.get(feature.name) or Ragged(offsets, next(singles), ones) for feature in self._sparse
        ]

    def _rows_of(self, feature: Sparse) -> Callable[[pa.Array], np.ndarray]:
        if not (buckets := feature.declared.buckets):
            return lambda values: self._vocabularies[feature.table].numbers(values, OTHER, MISSING)
        return lambda values: by_distinct(
            values, lambda texts: (hash_texts(texts) % np.uint64(buckets)).astype(np.int64), MISSING
        )

    def _bag(self, fields: pa.Table, feature: Sparse) -> Ragged:
        own = feature.declared
        lists = field_of(fields, key("categories", own.column))
        values, owners = lists.flatten(), np.repeat(np.arange(len(lists)), lengths_of(lists))
        weights = np.ones(len(values), np.float32)
        if own.weights:
            given = field_of(fields, key("numbers", own.weights))
            matching = lengths_of(given) == lengths_of(lists)
            weights[matching[owners]] = given.filter(matching).flatten().to_numpy()
        filled = ~is_blank(values) & flags(values.is_valid())
        owners, weights = owners[filled], weights[filled]
        if own.pooling == "mean":
            weights /= np.maximum(np.bincount(owners, np.abs(weights), len(lists)), 1e-12)[owners]
        ids = self._rows_of(feature)(values)[filled].astype(np.int32)
        return Ragged(owners.searchsorted(np.arange(len(lists) + 1)), ids, weights)


def _tensors(**arrays: np.ndarray) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values) for name, values in arrays.items()}
