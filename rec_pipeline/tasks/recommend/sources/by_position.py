"""Under `leave_one_out` the counted sources know the order of a user's events, and not their times.

A history is laid out with one event a day, and all histories end on the same day. Holding out each user's
last event is then a cut in time like any other.
"""

from dataclasses import replace

import numpy as np

from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.tasks.recommend.sources.base import Features, Query, Reasons, Source
from rec_pipeline.tasks.recommend.sources.pairs import Pairs


def laid_out(histories: Sequences, ends: np.ndarray | int) -> Sequences:
    """One event a day, the last on the day before its row's end. No two share an order.

    >>> rows = Sequences(np.arange(2), np.array([0, 3, 4]), np.arange(4), np.zeros(4, int))
    >>> (laid_out(rows, 9 * DAY).times // DAY).tolist()
    [6, 7, 8, 8]
    """
    origins = (ends - histories.offsets[1:] * DAY).repeat(histories.lengths)
    columns = {name: values for name, values in histories.columns.items() if name != "orders"}
    return replace(histories, times=origins + np.arange(len(origins)) * DAY, columns=columns)


class ByPosition(Source):
    """A source that was counted in such histories. It is given neither an event's time nor the request's."""

    name = "by_position"

    def __init__(self, source: Source, cut: int) -> None:
        self._source, self._cut = source, cut

    def covers(self, histories: Sequences) -> np.ndarray:
        return self._source.covers(laid_out(histories, self._cut))

    def candidates(self, query: Query, k: int) -> Ranking:
        return self._source.candidates(query.once(_laid_out, self._cut), k)

    def repeats(self, query: Query, k: int) -> Ranking:
        return self._source.repeats(query.once(_laid_out, self._cut), k)

    def reasons(self, query: Query, rows: np.ndarray, items: np.ndarray) -> Reasons:
        return self._source.reasons(query.once(_laid_out, self._cut), rows, items)

    def proposals(self, query: Query) -> dict[str, np.ndarray]:
        return self._source.proposals(query.once(_laid_out, self._cut))

    def features(self, query: Query, pairs: Pairs) -> Features:
        return self._source.features(query.once(_laid_out, self._cut), pairs)


def _laid_out(query: Query, cut: int) -> Query:
    return replace(query, histories=laid_out(query.histories, cut), at=np.full(len(query), cut))
