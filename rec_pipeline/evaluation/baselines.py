"""What a model has to be compared with: popularity, and chance."""

import numpy as np

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.lists import ideal_gain
from rec_pipeline.evaluation.metrics import per_user


class Popularity:
    """Ranks items by a count, under the model's rules: ties count against it, and a count of 0 is a miss."""

    def __init__(self, counts: np.ndarray) -> None:
        self._counts = counts
        self._ascending = np.sort(counts)

    def ranks(self, targets: np.ndarray, barred: Sequences) -> np.ndarray:
        """`barred` has no item twice in a row of its own."""
        wanted = self._counts[targets]
        at_least = len(self._counts) - self._ascending.searchsorted(wanted)
        at_least -= barred.count(self._counts[barred.items] >= np.repeat(wanted, barred.lengths))
        seen = barred.count(barred.items == np.repeat(targets, barred.lengths)) > 0
        return np.where(seen | (wanted == 0), np.inf, at_least)


def chance(choices: np.ndarray, k: int = 10, confidence: float = 0.995) -> dict[str, float]:
    """The NDCG@k of random lists: its `mean`, and the `ceiling` that they stay within with that confidence.

    `choices` is how many items each user could be given, or infinity if the target is not among them.
    """
    ranks = np.arange(1.0, k + 1)
    shares = np.array([((choices >= rank) / choices).mean() for rank in ranks])
    draws = np.random.default_rng(0).multinomial(len(choices), [*shares, max(1 - shares.sum(), 0)], 20_000)
    gains = per_user(f"ndcg@{k}", ranks)
    ceiling = np.quantile(draws[:, :k] @ gains / len(choices), confidence, method="higher")
    return {"mean": float(shares @ gains), "ceiling": float(ceiling)}


def chance_of_sets(
    shares: np.ndarray, sizes: np.ndarray, k: int = 10, confidence: float = 0.995
) -> dict[str, float]:
    """The same for lists that have `sizes` targets, which are these `shares` of what each could hold."""
    random, gains = np.random.default_rng(0), per_user(f"ndcg@{k}", np.arange(1.0, k + 1))
    ideals, draws = ideal_gain(sizes, k), np.zeros(20_000)
    for ideal in np.unique(ideals):
        own = shares[ideals == ideal]
        draws += random.binomial(len(own), min(own.mean(), 1), (len(draws), k)) @ gains / ideal / len(sizes)
    ceiling = np.quantile(draws, confidence, method="higher")
    return {"mean": float((shares / ideals).mean() * gains.sum()), "ceiling": float(ceiling)}
