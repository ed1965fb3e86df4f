"""A source of this shop's own: supplies that a shopper is about to run out of."""

import numpy as np

from rec_pipeline.plugins.source import Arrays, Past, Query, Scores, Source

DAY = 86_400_000_000  # Times are in microseconds.


class Replenishment(Source):
    name = "replenishment"
    version = 1

    @classmethod
    def fit(cls, past: Past) -> Arrays:
        """For each item, the share of its buyers who came back for it, and after how many days."""
        return past.by_item(f"""
            SELECT item,
                count_if(days > 1) / (count(*) + 2) AS repeat_rate,
                median((last - first) / {DAY} / (days - 1)) FILTER (days > 1) AS lasts_days
            FROM had WHERE user >= 0 GROUP BY item
        """)

    def scores(self, query: Query) -> Scores:
        """The repeat rate, times the share of the supply that will be used up by the period's end."""
        own = query.own
        rate, lasts = (self.arrays[name][own.pairs.items] for name in ("repeat_rate", "lasts_days"))
        used = np.minimum((own.last_age + self.cut.horizon_days) / lasts, 1)
        return Scores(own.pairs, np.nan_to_num(rate * used).astype(np.float32))

    def because(self, query: Query, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return items
