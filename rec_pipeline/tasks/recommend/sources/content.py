"""Items like the user's by the catalogue's words and categories, those without events included."""

from functools import reduce

import numpy as np

from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query, strongest
from rec_pipeline.tasks.recommend.sources.counted import Arrays, CountedSource, Cut, Past, matrix_arrays
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores, entries, keys_of

_ITEMS_A_TERM = 60
"""A common term leads only to its most active items, so a search does not grow with the catalogue."""
_TERMS_A_USER = 20
_HALF_LIFE = 8
"""In periods: of an item's activity, and of the items in a history."""
_PROPOSED = 25
_OWN_ITEMS = 40
_DECAYS = {"last": 0.0, "latest": 0.6}
"""Further profiles where the counts are `by_position`: how an item's weight decays with each later one."""


class Content(CountedSource):
    """A user's profile is the weighted mean of the terms of the user's items."""

    name = "content"

    def __init__(self, cut: Cut, arrays: Arrays) -> None:
        super().__init__(cut, arrays)
        kinds = [kind for kind in ("words", "categories") if f"{kind}.data" in arrays]
        self._terms = {kind: self._matrix(kind) for kind in kinds}
        self._indexes = {kind: self._matrix(f"{kind}_index") for kind in kinds}
        self._numbers = {name: values for name, values in arrays.items() if name.startswith("number ")}

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        if not past.terms:  # A champion's blend can outlast the catalogue.
            return {}
        half_life = _HALF_LIFE * past.cut.horizon_days
        [users] = past.totals(lambda had: {"users": past.decayed(had["last"], half_life)}).values()
        prior = (1 + users.astype(np.float32)) ** np.float32(0.25)
        found = {f"number {name}": values for name, values in past.terms.numbers.items()}
        for kind, matrix in past.terms.matrices.items():
            index = Scores.of_matrix(matrix.T.tocsr())
            index = Scores(index.pairs, index.values * prior[index.pairs.items])
            best = index.highest(matrix.shape[1], _ITEMS_A_TERM).as_matrix(matrix.shape[1], past.cut.items)
            found |= {**matrix_arrays(kind, matrix), **matrix_arrays(f"{kind}_index", best)}
        return found

    def candidates(self, query: Query, k: int) -> Ranking:
        matches = [
            profile.highest(len(query), _TERMS_A_USER).times(index, len(query))
            for profile, index in zip(
                query.once(self._profiles).values(), self._indexes.values(), strict=True
            )
        ]
        if not matches:
            return Ranking.empty(len(query), k)
        return query.best(reduce(Scores.plus, matches), k)

    def because(self, query: Query, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return strongest(self._weights(query), rows, items, self._likeness)

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        return {self.name: self.candidates(query, _PROPOSED).items}

    def features(self, query: Query, pairs: Pairs) -> Features:
        found, weights = {}, self._weights(query)
        for kind, terms in self._terms.items():
            profiles = {kind: query.once(self._profiles)[kind]}
            for name, decay in _DECAYS.items() if self.cut.by_position else ():
                profiles[f"{kind}_of_{name}"] = query.own.latest(decay, _OWN_ITEMS).times(terms, len(query))
            owners, places = entries(terms, pairs.items)
            keys, values = keys_of(pairs.rows[owners], terms.indices[places]), terms.data[places]
            for name, profile in profiles.items():
                found[f"content_{name}"] = np.bincount(owners, profile.of(keys) * values, len(pairs))
        for name, values in self._numbers.items():
            own = values[weights.pairs.items]
            sums, known = (
                np.bincount(weights.pairs.rows, weights.values * one, len(query))
                for one in (np.where(np.isnan(own), 0, own), ~np.isnan(own))
            )
            inverse_mean = known / np.where(sums == 0, np.nan, sums)
            found[f"item {name}"] = values[pairs.items]
            found[f"item {name} over the user's"] = values[pairs.items] * inverse_mean[pairs.rows]
        return found

    def _likeness(self, some: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The products of these items' terms, pair by pair."""
        found = np.zeros(len(some))
        for terms in self._terms.values():
            (rows, ours), (owners, theirs) = entries(terms, some), entries(terms, others)
            known = Scores(Pairs(keys_of(rows, terms.indices[ours])), terms.data[ours])
            found += np.bincount(
                owners, known.of(keys_of(owners, terms.indices[theirs])) * terms.data[theirs], len(some)
            )
        return found

    def _weights(self, query: Query) -> Scores:
        return query.own.recency(_HALF_LIFE * self.cut.horizon_days, _OWN_ITEMS)

    def _profiles(self, query: Query) -> dict[str, Scores]:
        """Pairs of a user and a term."""
        return {kind: self._weights(query).times(terms, len(query)) for kind, terms in self._terms.items()}
