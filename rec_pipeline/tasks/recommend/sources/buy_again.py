"""The user's own items, by a decayed count of the days on which the user had them."""

import numpy as np

from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query
from rec_pipeline.tasks.recommend.sources.counted import Arrays, CountedSource, Past
from rec_pipeline.tasks.recommend.sources.pair_log import Had
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, Scores

_HALF_LIVES = (0.25, 1, 4, 16, np.inf)
"""In periods, as is the next."""
_OWN_HALF_LIFE = 10
_PROPOSED = 80
_COUNTED_TYPES = 8


class BuyAgain(CountedSource):
    name = "buy_again"

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        def values(had: Had) -> dict[str, np.ndarray]:
            is_user = had["user"] >= 0
            recent = past.decayed(had["last"], past.cut.horizon_days) * is_user
            return {"recent": recent, "users": is_user, "repeating": is_user & (had["days"] > 1)}

        found = past.totals(values)
        recent = found["recent"].astype(np.float32)
        rates = np.where(found["users"] > 0, found["repeating"] / (found["users"] + 2), np.nan)
        return {"popularity": recent / recent.max(initial=1e-9), "repeat_rate": rates.astype(np.float32)}

    def candidates(self, query: Query, k: int) -> Ranking:
        return query.best(self._scores(query), k)

    def repeats(self, query: Query, k: int) -> Ranking:
        return query.with_seen(True).best(self._scores(query).where(query.bought()), k)

    def because(self, query: Query, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return items

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        return {self.name: self.candidates(query, _PROPOSED).items}

    def features(self, query: Query, pairs: Pairs) -> Features:
        own, days = query.own, query.own.days()
        distinct = own.distinct
        of_users = {
            "user_active_days": own.active_days,
            "user_idle_days": own.idle_days,
            "user_usual_gap": (own.known_days - own.idle_days) / np.maximum(own.active_days - 1, 1),
            "user_items": distinct,
            "user_repeat_rate": np.bincount(own.pairs.rows, days > 1, own.users) / np.maximum(distinct, 1),
        }
        found = {name: values[pairs.rows] for name, values in of_users.items()}
        found["item_repeat_rate"] = self.arrays["repeat_rate"][pairs.items]
        if not query.rules.filter_seen:
            of_own, places = self._of_own(query, days), pairs.find(own.pairs.keys)
            spread = np.full((len(of_own), len(pairs) + 1), np.nan, np.float32)  # The last column serves -1.
            spread[:, places] = list(of_own.values())
            found |= zip(of_own, spread[:, :-1], strict=True)
        return found

    def _scores(self, query: Query) -> Scores:
        own = query.own
        counts = own.days(_OWN_HALF_LIFE * self.cut.horizon_days)
        counts += 0.1 * self.arrays["popularity"][own.pairs.items]  # Orders the items of one basket.
        return Scores(own.pairs, counts.astype(np.float32))

    def _of_own(self, query: Query, days: np.ndarray) -> Features:
        own, horizon = query.own, self.cut.horizon_days
        usual_gap = np.where(days > 1, own.first_age - own.last_age, np.nan) / np.maximum(days - 1, 1)
        types, quantities = own.column("types", 0), own.column("quantities", 1)
        return {
            **{f"own_days_{periods}": own.days(periods * horizon) for periods in _HALF_LIVES},
            **{
                f"own_events_of_{name}": own.total(types == number)
                for number, name in enumerate(self.cut.event_types[:_COUNTED_TYPES])
            },
            "own_first_age": own.first_age,
            "own_last_age": own.last_age,
            "own_later_baskets": own.later_baskets,
            "own_share_of_days": days / own.active_days[own.pairs.rows],
            "own_overdue": own.last_age / np.maximum(usual_gap, 1),
            "own_quantity_a_day": own.total(np.where(np.isnan(quantities), 1, quantities)) / days,
        }
