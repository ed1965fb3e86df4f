"""The blend's LightGBM ranker. Importing LightGBM takes a second, and only learning needs it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rec_pipeline.tasks.recommend.sources.base import Features
from rec_pipeline.tasks.recommend.split_table import SplitTable

_NEGATIVE_SHARE = 0.4
_ROUGH = {"num_iterations": 25, "learning_rate": 0.2, "bin_construct_sample_cnt": 20_000}
"""Such trees take a third of the time, and their lists score about 2% lower."""
_PERIOD_FEATURES = {"rank_in_model", "model_affinity"}
_LOGIT, _LOGIT_WEIGHT = "model_logit", 0.125
"""So much of a period network's logit is added to each model's score. The network has learned from all its
training days, and the trees from a few periods. As one of their features it gains nothing."""
_LOGIT_STEP = 0.25
"""A logit's last bits depend on the batch. Rounded, it is the same in a request as in the nightly list,
unless those bits straddle a step."""
_PARAMETERS = {
    "objective": "lambdarank",
    "num_iterations": 80,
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
    model: str
    """In LightGBM's text format."""
    features: list[str]
    without_network: str | None = None
    """A second model, whose score is added. A network for the period has priors much like the other
    features, so the first leans on it, and would follow it into a period that it gets wrong."""
    logit_weight: float = 0

    @classmethod
    def fit(cls, examples: Sequence[Examples], threads: int, rough: bool = False) -> Self:
        import lightgbm

        given = {name for one in examples for name in one.features}
        names, weight = sorted(given - {_LOGIT}), _LOGIT_WEIGHT * (_LOGIT in given)
        parameters = _PARAMETERS | (_ROUGH if rough else {}) | {"num_threads": threads}
        data = lightgbm.Dataset(
            np.concatenate([_matrix(one.features, names, len(one.labels)) for one in examples]),
            np.concatenate([one.labels for one in examples]),
            group=np.concatenate([one.sizes for one in examples]),
        )
        model, second = lightgbm.train(parameters, data).model_to_string(), None
        if given >= _PERIOD_FEATURES and not rough:
            parameters["feature_contri"] = [float(name not in _PERIOD_FEATURES) for name in names]
            second = lightgbm.train(parameters, data).model_to_string()
        return cls(model, names, second, weight * (2 if second else 1))

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        stored = json.loads(content)
        return cls(stored.pop("lightgbm"), **stored)

    def to_json(self) -> bytes:
        stored = asdict(self)
        return json.dumps({"lightgbm": stored.pop("model"), **stored}).encode()

    def score(self, features: Features, rows: int) -> np.ndarray:
        scores = self._splits.scores(_matrix(features, self.features, rows).T)
        if self.logit_weight:
            scores += self.logit_weight * _LOGIT_STEP * np.round(features[_LOGIT] / _LOGIT_STEP)
        return scores

    @cached_property
    def _splits(self) -> SplitTable:
        return SplitTable([*filter(None, (self.model, self.without_network))], len(self.features))

    def gains(self) -> dict[str, float]:
        """Each feature's share of the first model's gain, the largest first."""
        from lightgbm import Booster

        gains = Booster(model_str=self.model).feature_importance("gain")
        return {self.features[n]: float(gains[n] / gains.sum()) for n in np.argsort(-gains) if gains[n]}


def _matrix(features: Features, names: list[str], rows: int) -> np.ndarray:
    """A feature that a cut lacks, such as a type of event that has gone, counts as missing."""
    matrix = np.empty((len(names), rows), np.float32)
    for column, name in zip(matrix, names, strict=True):
        column[:] = features.get(name, np.nan)
    return matrix.T
