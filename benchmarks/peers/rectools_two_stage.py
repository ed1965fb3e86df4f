"""RecTools' `CandidateRankingModel`: CatBoost over the candidates of several models.

RecTools leaves the sources and the features to its user. These are what a practitioner would start with.
"""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import pandas as pd
from catboost import CatBoostClassifier, CatBoostRanker
from implicit.nearest_neighbours import CosineRecommender
from rectools import Columns
from rectools.dataset import Dataset
from rectools.model_selection import TimeRangeSplitter
from rectools.models import ImplicitItemKNNWrapperModel, PopularModel
from rectools.models.base import ModelBase
from rectools.models.ranking import (
    CandidateFeatureCollector,
    CandidateGenerator,
    CandidateRankingModel,
    CatBoostReranker,
    PerUserNegativeSampler,
)

from benchmarks.peers.rectools_models import Fitted, Settings, als, as_dataset, ease
from benchmarks.period import PAIR, Cut, daily_events

CANDIDATES, NEGATIVES, TREES = 30, 30, 300
HISTORY_HALF_LIFE = 60
RERANKERS = {
    "classifier": partial(CatBoostClassifier, learning_rate=0.05),
    "ranker": partial(CatBoostRanker, learning_rate=0.1, loss_function="QuerySoftMax"),
}


def events_of(dataset: Dataset) -> pd.DataFrame:
    """With ages as of the end of the dataset's last day, which is earlier while the reranker learns."""
    events = dataset.get_raw_interactions().rename(columns={Columns.Datetime: "timestamp"})
    return daily_events(events, events["timestamp"].max().normalize() + timedelta(1))


def popular(events: pd.DataFrame, days: int) -> Fitted:
    dataset = as_dataset(events)
    return PopularModel(period=timedelta(days)).fit(dataset), dataset


def neighbours(events: pd.DataFrame, count: int) -> Fitted:
    """An item is its own nearest neighbour, so a `count` of 1 gives the user's own items."""
    dataset = as_dataset(events, HISTORY_HALF_LIFE)
    return ImplicitItemKNNWrapperModel(CosineRecommender(K=count, num_threads=1)).fit(dataset), dataset


class Source(CandidateGenerator):
    """A generator that weights and limits the events in its own way, as it does when it runs alone."""

    def __init__(self, fit: Callable[..., Fitted], **settings: Any) -> None:
        super().__init__(ModelBase(), CANDIDATES, keep_ranks=True, keep_scores=True)
        self.fit_model = partial(fit, **settings)

    def fit(self, dataset: Dataset, for_train: bool) -> None:
        self.model, self.dataset = self.fit_model(events_of(dataset))
        self.is_fitted_for_train, self.is_fitted_for_recommend = for_train, not for_train

    def generate_candidates(self, **arguments: Any) -> pd.DataFrame:
        own = {"dataset": self.dataset, "on_unsupported_targets": "ignore"}
        return super().generate_candidates(**arguments | own)


class CountsAndAges(CandidateFeatureCollector):
    """Of the user, the item and the pair: all events, recent ones, and days since the first and last."""

    def __init__(self, days: int) -> None:
        self.days = days

    def collect_features(self, useritem: pd.DataFrame, dataset: Dataset, fold_info: object) -> pd.DataFrame:
        events = events_of(dataset).assign(recent=lambda events: events["age"] <= self.days)
        for name, keys in {"user": ["user_id"], "item": ["item_id"], "pair": PAIR}.items():
            features = events.groupby(keys).agg(
                events=("age", "size"), recent=("recent", "sum"), first=("age", "max"), last=("age", "min")
            )
            useritem = useritem.join(features.add_prefix(f"{name}_"), on=keys)
        return useritem


def two_stage(
    events: pd.DataFrame, cut: Cut, chosen: dict[str, Settings], reranker: str, label_periods: int
) -> Fitted:
    """`chosen` has the settings of EASE and ALS. The reranker learns from the last `label_periods`."""
    sources = [
        Source(popular, days=1),
        Source(popular, days=cut.days),
        Source(neighbours, count=50),
        Source(ease, **chosen["ease"]),
        Source(als, **chosen["als"]),
        *([] if cut.new_only else [Source(neighbours, count=1)]),
    ]
    trees = RERANKERS[reranker](iterations=TREES, thread_count=1, random_seed=0, verbose=False)
    model = CandidateRankingModel(
        sources,
        TimeRangeSplitter(f"{label_periods * cut.days}D", filter_already_seen=cut.new_only),
        CatBoostReranker(trees),
        PerUserNegativeSampler(NEGATIVES, random_state=0),
        CountsAndAges(cut.days),
    )
    dataset = as_dataset(events)
    return model.fit(dataset), dataset
