"""Random numbers that belong to a user, an event or an item, whichever rank holds it."""

from collections.abc import Sequence

import numpy as np


def uniform(seed: Sequence[int], *keys: np.ndarray) -> np.ndarray:
    """A float64 in `[0, 1)` for each entry of the integer `keys`, which broadcast. It is their hash.

    `uniform([seed, epoch, purpose], users, places)` gives each event a new number in every epoch.
    """
    state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for key in keys:  # A round of SplitMix64 for each.
        state = state + key.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) * 2.0**-53
