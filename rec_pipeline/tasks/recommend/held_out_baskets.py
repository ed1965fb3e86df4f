"""The test of `together`: given one item of a held-out basket, the targets are the others."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rec_pipeline.data.hashing import mix
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.evaluation.lists import Ranking, TargetRanks, list_metric_names
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.stored import read_embeddings
from rec_pipeline.tasks.recommend.dataset.held_out import HeldOut
from rec_pipeline.tasks.recommend.facts import KindFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.policy import Policy
from rec_pipeline.tasks.recommend.results import SHOWN
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query, Source, each_alone
from rec_pipeline.tasks.recommend.sources.counts import Counts, load_together
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, distinct, keys_of
from rec_pipeline.tasks.recommend.sources.together import baskets_of

_BASKETS = 2000
_SCORES_AT_ONCE = 2**21


def judge_together(dataset: Artifact, sources: Artifact, embeddings: Artifact) -> KindFacts | None:
    """None if the test periods have no basket of several items."""
    data, logged = (
        SequenceDatasetFacts.of(dataset),
        read_parquet(dataset, "items.parquet", ["item_id"])["item_id"],
    )
    cuts, (known, vectors) = data.cuts("test"), read_embeddings(embeddings)
    assert data.periods
    events = Sequences.concatenate(
        [
            rows.where((rows.times >= cuts.start) & rows.is_of_type(data.periods.target_types)).occupied()
            for rows in (Sequences.from_arrow(table) for _, table in Shards(dataset, "histories").scan())
        ]
    )
    ranks: dict[str, list[TargetRanks]] = {}
    for cut in cuts:
        if not (together := load_together(sources, cut)):
            return None
        counts = Counts.load(sources, cut, [])
        ids, trending = counts.items["item_id"].combine_chunks(), counts.trending
        numbers = numbers_in(logged, ids)
        period = events.where((events.times >= cut) & (events.times < cut + cuts.step))
        if not (held_out := _held_out(period, numbers >= 0, _BASKETS // len(cuts))):
            continue
        methods = {
            "together": together,
            "similar": _Nearest.of(vectors, known, ids),
            "popular": trending.all_time,
            "recent_popular": trending.recent,
        }
        for name, source in methods.items():
            policy = Policy(ids, source, fill=trending.recent)
            found = policy.recommend(
                held_out.histories.renumber(numbers), cut, SHOWN, ItemRules(filter_seen=True)
            )
            ranks.setdefault(name, []).append(held_out.ranks_in(found, numbers))
    if not ranks:
        return None
    means = {
        name: {
            metric: np.concatenate([one.per_list(metric) for one in own]).mean()
            for metric in list_metric_names([SHOWN])
        }
        for name, own in ranks.items()
    }
    lists = sum(len(one.starts) for one in ranks["together"])
    return KindFacts(lists=lists, metrics=means.pop("together"), baselines=means)


def _held_out(events: Sequences, is_known: np.ndarray, most: int) -> HeldOut:
    """A sample of the baskets, each with one of its known items as the history. Hashes make both draws."""
    users, orders = (
        events.users.repeat(events.lengths),
        events.columns.get("orders", np.zeros_like(events.times)),
    )
    order = np.lexsort((events.times, orders, users))
    pairs = Pairs(
        distinct(keys_of(baskets_of(users[order], orders[order], events.times[order]), events.items[order]))
    )
    possible = np.flatnonzero((np.bincount(pairs.rows)[pairs.rows] > 1) & is_known[pairs.items])
    possible = possible[np.argsort(_draws(pairs.keys[possible]))]
    baskets, firsts = np.unique(pairs.rows[possible], return_index=True)
    anchors = np.sort(possible[firsts[np.argsort(_draws(baskets))[:most]]])
    is_target = np.isin(pairs.rows, pairs.rows[anchors])
    is_target[anchors] = False
    rows = pairs.rows[anchors].searchsorted(pairs.rows[is_target])
    return HeldOut(
        each_alone(pairs.items[anchors]), np.zeros(len(anchors)), pairs.items[is_target], rows, True
    )


def _draws(keys: np.ndarray) -> np.ndarray:
    return mix(mix(keys.astype(np.uint64)))


@dataclass(frozen=True)
class _Nearest(Source):
    """`Similar` in NumPy, as the process that sums an evaluation up has not loaded torch."""

    name = "similar"
    vectors: np.ndarray
    items: np.ndarray
    """The item of each vector, ascending."""

    @classmethod
    def of(cls, vectors: np.ndarray, known: pa.Array, ids: pa.Array) -> "_Nearest":
        rows = numbers_in(ids, known)
        return cls(vectors[rows[rows >= 0]], np.flatnonzero(rows >= 0))

    def candidates(self, query: Query, k: int) -> Ranking:
        found, k = Ranking.empty(len(query), k), min(k, len(self.items) - 1)
        users = np.flatnonzero(np.isin(query.histories.items, self.items))
        for rows in np.array_split(users, len(users) * len(self.items) // _SCORES_AT_ONCE + 1):
            own = self.items.searchsorted(query.histories.items[rows])
            scores = self.vectors[own] @ self.vectors.T
            scores[np.arange(len(own)), own] = -np.inf
            for place in range(k):  # For so few places this is quicker than a partition.
                best = scores.argmax(1)
                found.items[rows, place], found.scores[rows, place] = (
                    self.items[best],
                    scores[np.arange(len(own)), best],
                )
                scores[np.arange(len(own)), best] = -np.inf
        return found
