"""The blend's LightGBM ranker. Importing LightGBM takes a second, so it waits until there are trees."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from rec_pipeline.tasks.recommend.sources.base import Features
from rec_pipeline.tasks.recommend.split_table import SplitTable

if TYPE_CHECKING:
    from lightgbm import Booster

_NEGATIVE_SHARE = 0.4
_ROUNDS = 80
_PARAMETERS = {
    "objective": "lambdarank",
    "learning_rate": 0.08,
    "num_leaves": 15,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.5,
    "lambda_l2": 10,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class Examples:
    """Labelled candidates, list after list."""

    features: Features
    labels: np.ndarray
    sizes: np.ndarray
    """Of each list."""

    @classmethod
    def sampled(cls, features: Features, lists: np.ndarray, labels: np.ndarray) -> Self:
        """Of the lists that have a target: all their targets, and a share of their other candidates."""
        drawn = np.random.default_rng(0).random(len(labels)) < _NEGATIVE_SHARE
        rows = np.flatnonzero((labels | drawn) & np.isin(lists, lists[labels]))
        kept = {name: values[rows].astype(np.float32) for name, values in features.items()}
        return cls(kept, labels[rows], np.unique(lists[rows], return_counts=True)[1])


@dataclass(frozen=True)
class Trees:
    booster: "Booster"
    features: list[str]

    @classmethod
    def fit(cls, examples: Sequence[Examples], threads: int) -> Self:
        import lightgbm

        names = sorted({name for one in examples for name in one.features})
        parameters = _PARAMETERS | {"num_threads": threads}
        data = lightgbm.Dataset(
            np.concatenate([_matrix(one.features, names, len(one.labels)) for one in examples]),
            np.concatenate([one.labels for one in examples]),
            group=np.concatenate([one.sizes for one in examples]),
        )
        return cls(lightgbm.train(parameters, data, _ROUNDS), names)

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        from lightgbm import Booster

        stored = json.loads(content)
        return cls(Booster(model_str=stored["lightgbm"]), stored["features"])

    def to_json(self) -> bytes:
        return json.dumps({"features": self.features, "lightgbm": self.booster.model_to_string()}).encode()

    def score(self, features: Features, rows: int) -> np.ndarray:
        return self._splits.scores(_matrix(features, self.features, rows).T)

    @cached_property
    def _splits(self) -> SplitTable:
        return SplitTable(self.booster.dump_model())

    def gains(self) -> dict[str, float]:
        """Each feature's share of the gain, the largest first."""
        gains = self.booster.feature_importance("gain")
        return {self.features[n]: float(gains[n] / gains.sum()) for n in np.argsort(-gains) if gains[n]}


def _matrix(features: Features, names: list[str], rows: int) -> np.ndarray:
    """A feature that a cut lacks, such as a type of event that has gone, counts as missing."""
    matrix = np.empty((len(names), rows), np.float32)
    for column, name in zip(matrix, names, strict=True):
        column[:] = features.get(name, np.nan)
    return matrix.T
