"""A network with a period head as a source of candidates, at one cut."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rec_pipeline.data.draws import uniform
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query, Source
from rec_pipeline.tasks.recommend.sources.counts import Counts
from rec_pipeline.tasks.recommend.sources.network.period.features import (
    IS_NEW,
    item_features,
    own_features,
)
from rec_pipeline.tasks.recommend.sources.network.retriever import Retriever
from rec_pipeline.tasks.recommend.sources.network.source import NetworkSource, ScoredNetworkSource
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores

_ROWS_AT_ONCE = 2**14


def network_source(
    retriever: Retriever, numbers: np.ndarray, counts: Counts | None, weight: float | None
) -> NetworkSource:
    """For the period after the counts' cut if the network has a `weight` for that, else for the next item."""
    if counts and counts.cut.by_position:
        return ScoredNetworkSource(retriever, numbers)
    if counts is None or weight is None:
        return NetworkSource(retriever, numbers)
    days = counts.cut.horizon_days
    features = item_features(counts.trending.arrays, days)
    return PeriodSource(retriever, numbers, features, days, counts.cut.target_types, weight)


class PeriodSource(NetworkSource):
    """It lists any item that has a vector or an event, so also those that came after training.

    The popularity prior is one more number of each vector, which keeps the search one by inner product.
    A user's own items are scored apart.
    """

    def __init__(
        self,
        retriever: Retriever,
        numbers: np.ndarray,
        features: np.ndarray,
        horizon_days: int,
        target_types: Collection[int] | None,
        weight: float = 1,
    ) -> None:
        """`features` are the `item_features` of the policy's items. `weight` multiplies the affinities."""
        super().__init__(retriever, numbers)
        assert retriever.model.period
        self._head, self._periods, self._weight = retriever.model.period, (horizon_days, target_types), weight
        self._unlisted = (numbers < 0) & (features[:, IS_NEW] > 0)
        self._features, self._numbers = (
            torch.from_numpy(features).to(retriever.device),
            retriever.tensor(numbers),
        )
        with torch.no_grad():
            parts = self._features.split(_ROWS_AT_ONCE)
            self._priors = torch.cat([self._head.popularity_prior(part.float()) for part in parts])
        # Items with equal counts would tie, and each kind of search would order them in its own way.
        self._priors += torch.from_numpy(uniform([0], np.arange(len(numbers))) / 1000).to(self._priors)
        self.search = retriever.search.among(self._vectors, len(numbers))

    def covers(self, histories: Sequences) -> np.ndarray:
        return Source.covers(self, histories)

    def candidates(self, query: Query, k: int) -> Ranking:
        [found], others = self.at_weights(query, k, [self._weight]), query.own.distinct == 0
        found.items[others], found.scores[others] = -1, -np.inf
        return found

    @torch.no_grad()
    def at_weights(self, query: Query, k: int, weights: Sequence[float]) -> list[Ranking]:
        """The candidates under each weight of the affinities, in one pass over the items."""
        users, own, offered = len(query), query.own.pairs, query.rules.offered
        had = Sequences(query.histories.users, own.offsets(users), own.items, own.items)
        queries = torch.cat([weight * query.once(self._encode) for weight in weights])
        queries[:, -1] = 1
        withheld = self._unlisted if offered is None else self._unlisted | ~offered
        found = self.search.best(queries, k, Sequences.concatenate([had] * len(weights)), withheld)
        parts = (slice(number * users, (number + 1) * users) for number in range(len(weights)))
        new = [Ranking(found.ranks[rows], found.items[rows], found.scores[rows]) for rows in parts]
        if query.rules.filter_seen:
            return new
        affinities, priors = self._affinities(query, own), query.once(self._own_priors)
        allowed = np.ones(len(own), bool) if offered is None else offered[own.items]
        repeats = (Scores(own, weight * affinities + priors).where(allowed) for weight in weights)
        return [_merged(one.best(users, k), other) for one, other in zip(repeats, new, strict=True)]

    def features(self, query: Query, pairs: Pairs) -> Features:
        """The affinity is what only the network knows. As part of a logit, it keeps its meaning too."""
        affinities = self._affinities(query, pairs)
        priors = self._priors[self.retriever.tensor(pairs.items)].cpu().numpy()
        if not query.rules.filter_seen:
            places = query.own.pairs.find(pairs.keys)
            priors[places >= 0] = query.once(self._own_priors)[places[places >= 0]]
        found = {"model_affinity": affinities, "model_logit": self._weight * affinities + priors}
        return super().features(query, pairs) | found

    @torch.no_grad()
    def _encode(self, query: Query) -> Tensor:
        """With a 0 in the place of the prior."""
        states = self.retriever.queries(query.histories.renumber(self.to_network), query.at)
        return pad(self._head.projection(states), (0, 1))

    def _affinities(self, query: Query, pairs: Pairs) -> np.ndarray:
        return self.search.products(query.once(self._encode), pairs)

    @torch.no_grad()
    def _own_priors(self, query: Query) -> np.ndarray:
        """Both priors of the users' own items."""
        items = self.retriever.tensor(query.own.pairs.items)
        features = torch.from_numpy(own_features(query.own, *self._periods)).to(items.device)
        parts = zip(items.split(_ROWS_AT_ONCE), features.split(_ROWS_AT_ONCE), strict=True)
        priors = torch.cat([self._head.own_prior(self._features[some].float(), own) for some, own in parts])
        return (priors + self._priors[items]).cpu().numpy()

    def _vectors(self, items: Tensor) -> Tensor:
        """An item that the network does not know has only its prior."""
        numbers = self._numbers[items]
        vectors = self.retriever.vectors(numbers.clamp_min(0)) * (numbers >= 0)[:, None]
        return torch.cat([vectors, self._priors[items, None]], 1)


def _merged(one: Ranking, other: Ranking) -> Ranking:
    items, scores = np.hstack([one.items, other.items]), np.hstack([one.scores, other.scores])
    order = np.argsort(-scores, axis=1, kind="stable")[:, : one.items.shape[1]]
    return Ranking(one.ranks, np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1))
