"""Where in a batch of histories the network is asked for a period, and what the answers are."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from rec_pipeline.config.losses import SampledSoftmax
from rec_pipeline.data.draws import uniform
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.tasks.recommend.facts import PeriodFacts
from rec_pipeline.tasks.recommend.sources.network.negatives import Negatives
from rec_pipeline.tasks.recommend.sources.network.period.features import IS_NEW, own_features
from rec_pipeline.tasks.recommend.sources.network.period.head import PeriodTargets
from rec_pipeline.tasks.recommend.sources.network.period.popularity import Popularity
from rec_pipeline.tasks.recommend.sources.own_items import OwnItems
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, distinct, keys_of, spans

_QUERIES = 8
"""At most, in one window."""
_EVENTS = 1000
"""At most, on either side of a query."""
_HOTTEST = 32
_NEGATIVES = SampledSoftmax(negatives=256, sampling="popularity")


@dataclass(frozen=True)
class Queries:
    rows: np.ndarray
    """Of the histories."""
    places: np.ndarray
    """Of the last event that each has seen, from the start of its history."""
    weights: np.ndarray
    """Those of a window add up to its number of next items, so that both losses weigh the same."""

    def where(self, keep: np.ndarray) -> "Queries":
        return Queries(self.rows[keep], self.places[keep], self.weights[keep])


class PeriodSampler:
    """It asks as the evaluation does: at the start of a period with events, or anywhere in a session."""

    def __init__(
        self, popularity: Popularity, periods: PeriodFacts, counts: np.ndarray, filter_seen: bool, cold: bool
    ) -> None:
        """`counts` has each item's training events. With `cold`, items compete before their first event."""
        self._popularity, self._periods, self._filter_seen, self._cold = (
            popularity,
            periods,
            filter_seen,
            cold,
        )
        self._negatives = Negatives(_NEGATIVES, np.ceil(4 * np.sqrt(counts)).astype(np.int64))
        known = self._negatives.known
        heat = (own[known, :4].sum(1, np.float32) for own in popularity.features)
        self._hottest = np.stack([known[np.argsort(-own, kind="stable")[:_HOTTEST]] for own in heat])

    def queries(
        self, histories: Sequences, starts: np.ndarray, inputs: np.ndarray, seed: list[int]
    ) -> Queries:
        """In windows that begin at `starts` and have so many `inputs`, each followed by an event."""
        rows, places = spans(starts, inputs)
        events, cuts = histories.offsets[rows] + places, self._popularity.cut_of(histories.times)
        possible = (cuts[events + 1] >= 0) & (self._periods.sessions | (cuts[events + 1] > cuts[events]))
        if self._periods.target_types is not None:
            periods = keys_of(np.arange(len(histories)).repeat(histories.lengths), np.maximum(cuts + 1, 0))
            targets = np.append(0, histories.is_of_type(self._periods.target_types).cumsum())
            possible &= targets[periods.searchsorted(periods[events + 1], "right")] > targets[events + 1]
        rows, places = rows[possible], places[possible]
        draws = uniform(seed, histories.users[rows], places).astype(np.float32)
        chosen = Scores(Pairs(keys_of(rows, places)), draws).highest(len(histories), _QUERIES).pairs
        weights = inputs / np.maximum(chosen.counts(len(histories)), 1)
        return Queries(chosen.rows, chosen.items, weights[chosen.rows])

    def targets(
        self,
        histories: Sequences,
        queries: Queries,
        slots: np.ndarray,
        bounds: np.ndarray,
        random: np.random.Generator,
    ) -> list[PeriodTargets]:
        """For each pass, which has the slots between two `bounds`. Items are numbered as in the dataset."""
        drawn = self._negatives.draw(np.zeros(0, np.int64), random)
        passes = ((start, (slots >= start) & (slots < stop)) for start, stop in pairwise(bounds))
        return [
            self._targets(histories, queries.where(own), slots[own] - start, *drawn) for start, own in passes
        ]

    def _targets(
        self,
        histories: Sequences,
        queries: Queries,
        slots: np.ndarray,
        negatives: np.ndarray,
        log_q: float | np.ndarray,
    ) -> PeriodTargets:
        popularity, periods, seen = self._popularity, self._periods, queries.places + 1
        past = histories.spans(queries.rows, np.maximum(seen - _EVENTS, 0), seen)
        future = histories.spans(queries.rows, seen, seen + _EVENTS)
        cuts = popularity.cut_of(future.times[future.offsets[:-1]])
        starts = popularity.cuts.start + cuts * popularity.cuts.step
        own = OwnItems(past, np.maximum(starts, past.times[past.offsets[1:] - 1]))
        rows = np.arange(len(future)).repeat(future.lengths)
        is_target = (future.times < starts[rows] + popularity.cuts.step) & future.is_of_type(
            periods.target_types
        )
        targets = keys_of(rows, future.items)[is_target]
        hottest = keys_of(np.arange(len(future))[:, None], self._hottest[cuts]).ravel()
        exact = Pairs(distinct(np.concatenate([targets, hottest, own.pairs.keys])))

        features, own_places = popularity.features[cuts[exact.rows], exact.items], exact.find(own.pairs.keys)
        competes = self._exists(features)
        competes[own_places] = not self._filter_seen
        shares = np.zeros(len(exact))
        shares[exact.find(targets)] = 1
        shares *= competes
        shares /= np.maximum(np.bincount(exact.rows, shares), 1)[exact.rows]
        # A query without a target keeps its pairs, so that its softmax has something to sum.
        competes |= np.bincount(exact.rows, shares)[exact.rows] == 0
        repeats = np.arange(len(own_places) * (not self._filter_seen))

        asked, cuts = np.unique(cuts, return_inverse=True)
        negative_features = popularity.features[asked[:, None], negatives]
        corrections = np.where(self._exists(negative_features), -log_q, -np.inf)[cuts]
        columns = Pairs(negatives).find(exact.items)
        corrections[exact.rows[columns >= 0], columns[columns >= 0]] = -np.inf
        arrays = {
            "slots": slots,
            "rows": exact.rows[competes],
            "items": exact.items[competes],
            "features": features[competes],
            "weights": (shares * queries.weights[exact.rows])[competes],
            "own": (competes.cumsum() - 1)[own_places[repeats]],
            "own_features": own_features(own, periods.horizon_days, periods.target_types)[repeats],
            "negatives": negatives,
            "cuts": cuts,
            "negative_features": negative_features,
            "corrections": corrections,
        }
        return PeriodTargets(**{name: _tensor(values) for name, values in arrays.items()})

    def _exists(self, features: np.ndarray) -> np.ndarray:
        return (features[..., IS_NEW] == 0) | self._cold


def _tensor(values: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(values)
    return tensor.float() if tensor.is_floating_point() else tensor
