"""The grocer's dates, and the graph's steps over any log."""

from datetime import date
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch

from rec_pipeline import Recommender
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.champion import decide
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.lifecycle.dataset import make_dataset, read_events
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.backtest import Backtest
from rec_pipeline.tasks.recommend.blend_step import fit_blend
from rec_pipeline.tasks.recommend.bundle import Bundle, Night
from rec_pipeline.tasks.recommend.sources_step import count_sources
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline.testing.grocer import DAY, START, UNSOLD, catalogue, events, item
from tests.data.datasets import ids
from tests.lab import ONLY_LAST_VALIDATED, TINY

__all__ = ["UNSOLD", "catalogue", "events", "item"]

AS_OF = date(2024, 2, 25)
END = START + 56 * DAY
"""Of the as-of date, in Unix seconds. The log has one more day."""
CPU = torch.device("cpu")
WEEK = 7 * DAY
TEST_CUTS = (END - 2 * WEEK, END - WEEK)
SETTINGS = (
    *TINY,
    *("split.kind=time", "split.validation_days=14", "split.test_days=14", "recommend.horizon_days=7"),
    *("train.optimizer.rate=0.01", ONLY_LAST_VALIDATED, "train.warm_start=false", "evaluation.resamples=200"),
)


class Run:
    """One night on a log. Each step runs when its result is first asked for."""

    def __init__(self, lab, log, *overrides, day=AS_OF, store=None):
        self.lab, self.log, self.day, self._overrides = lab, log, day, overrides
        (folder := lab.new_folder()).mkdir()
        log.to_csv(folder / "events.csv", index=False)
        catalogue().to_csv(folder / "items.csv", index=False)
        places = (f"data.events={folder}/events.csv", f"data.items={folder}/items.csv")
        place = store.uri if store else folder / "store"
        self.project = load_project(overrides=[f"store={place}", *places, *SETTINGS, *overrides])
        self.pipeline = open_pipeline(self.project, launch=lab.pool)
        self.store = self.pipeline.store

    def varied(self, *overrides, **options):
        """In a copy of the store, so that what is unchanged is reused."""
        assert self.evaluation
        return Run(
            self.lab, self.log, *self._overrides, *overrides, store=self.lab.copy(self.store), **options
        )

    @cached_property
    def dataset(self):
        return make_dataset(self.pipeline, read_events(self.pipeline), self.day)

    @cached_property
    def sources(self):
        return count_sources(self.pipeline, self.dataset)

    @cached_property
    def checkpoint(self):
        return train(self.pipeline, self.dataset)

    @cached_property
    def embeddings(self):
        return embed_items(self.pipeline, self.checkpoint)

    @cached_property
    def blend(self):
        return fit_blend(self.pipeline, self.embeddings)

    @cached_property
    def evaluation(self):
        return evaluate(self.pipeline, self.embeddings)

    @cached_property
    def ranks(self):
        """With the `cut` of each target, in Unix seconds."""
        ranks = read_parquet(self.evaluation, "ranks.parquet").to_pandas()
        return ranks.assign(cut=ranks["target_time"].map(pd.Timestamp.timestamp).astype(int))

    @cached_property
    def verdict(self):
        return decide(self.pipeline, self.evaluation)

    @cached_property
    def bundle(self):
        """Of the evaluated weights."""
        return make_bundle(self.pipeline, self.evaluation, self.checkpoint)

    def at(self, cut):
        """The sources at that time, the ids of the users before it, and their histories up to it."""
        inputs = {"dataset": self.dataset, "sources": self.sources, "checkpoint": self.checkpoint}
        job = SimpleNamespace(input=(inputs | {"item_embeddings": self.embeddings}).get)
        at_cut = Backtest(job, CPU, SOURCE_NAMES).at(cut * 10**6)
        rows = Sequences.concatenate(
            [Sequences.from_arrow(one) for _, one in Shards(self.dataset, "histories").scan()]
        )
        rows = rows.where(rows.times < cut * 10**6).occupied().renumber(at_cut.numbers)
        return at_cut, np.array(ids(self.dataset, "user"))[rows.users], rows

    def applied_to(self, other):
        """This run's network and blend, on the other's histories and counts."""
        return Recommender(Bundle(self.bundle, CPU, Rules(), night=Night(other.dataset, other.sources)))


def by_user(lists):
    return lists.sort_values("rank").groupby("user_id")["item_id"].agg(list).to_dict()
