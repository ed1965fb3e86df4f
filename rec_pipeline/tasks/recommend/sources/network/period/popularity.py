"""Every item's popularity at the start of each period that training can ask about."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from rec_pipeline.data.sequences import DAY, Sequences, as_of_time
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.recommend.dataset.parts import counted_histories
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts
from rec_pipeline.tasks.recommend.sources.counted import Arrays
from rec_pipeline.tasks.recommend.sources.network.period.features import HALF_LIVES, item_features
from rec_pipeline.tasks.recommend.sources.pairs import begins, keys_of

_TRAINED_CUTS = range(4, 53)
_CELLS = 2**23
"""A large catalogue gets fewer of those cuts, so that cuts times items stays near this."""


@dataclass(frozen=True)
class Popularity:
    cuts: range
    """Their times, a period apart."""
    features: np.ndarray
    """float16 `[cuts, items, ITEM_FEATURES]`. Those of a cut come from the events before it alone."""

    @classmethod
    def of(cls, dataset: Artifact, items: int) -> Self:
        facts = SequenceDatasetFacts.of(dataset)
        held_out, trained = (
            facts.cuts("validation"),
            min(max(_CELLS // items, _TRAINED_CUTS[0]), _TRAINED_CUTS[-1]),
        )
        cuts = range(held_out.start - trained * held_out.step, as_of_time(facts.last_day), held_out.step)
        counts = count_users(counted_histories(dataset), cuts, items)
        return cls(
            cuts, np.stack([item_features(one, cuts.step // DAY).astype(np.float16) for one in counts])
        )

    def cut_of(self, times: np.ndarray) -> np.ndarray:
        """The number of the last cut up to each time; negative before the first."""
        return (times - self.cuts.start) // self.cuts.step


def count_users(histories: Iterable[Sequences], cuts: range, items: int) -> Iterator[Arrays]:
    """For each cut, what `Trending` counts there: every user of an item, decayed from their latest event."""
    rates = -np.log(2) / DAY / np.array([*HALF_LIVES.values()])
    rises = np.zeros((len(rates), len(cuts), items), np.float32)
    born = np.full(items, np.iinfo(np.int64).max)
    for rows in histories:
        rows = rows.where(rows.times < cuts[-1])
        np.minimum.at(born, rows.items, rows.times)
        keys = keys_of(np.arange(len(rows)).repeat(rows.lengths), rows.items)
        order = keys.argsort(kind="stable")
        times, is_repeat = rows.times[order], ~begins(keys[order])
        following = np.maximum((times - cuts.start) // cuts.step + 1, 0)
        ages, cells = cuts.start + following * cuts.step - times, following * items + rows.items[order]
        gaps = np.diff(times, prepend=0) * is_repeat
        for rise, rate in zip(rises, rates, strict=True):
            # An event takes the place of the user's earlier one on that item.
            weights = np.exp(rate * ages) * (1 - is_repeat * np.exp(rate * gaps))
            np.add.at(rise.ravel(), cells, weights.astype(np.float32))
    users = np.zeros((len(rates), items))
    for number, cut in enumerate(cuts):
        users = users * np.exp(rates * cuts.step)[:, None] + rises[:, number]
        ages = np.where(born < cut, (cut - np.minimum(born, cut)) / DAY, np.nan)
        yield dict(zip(HALF_LIVES, users, strict=True)) | {"first_age": ages}
