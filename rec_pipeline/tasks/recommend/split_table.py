"""Scoring with LightGBM's trees by testing all splits at once (QuickScorer, Lucchese et al. 2015).

Each split that sends a row to the right rules out the leaves on its left, and the row ends in the first
leaf that is left. The scores are LightGBM's to the last bit, in a fraction of its time.
"""

from typing import Any

import numpy as np

_ROWS_AT_ONCE = 1024
"""Their comparisons stay in the processor's cache."""


class SplitTable:
    """Arrays are `[splits, trees]`. The trees have up to 64 leaves, and split only on numbers."""

    def __init__(self, dumped: dict[str, Any]) -> None:
        """From `Booster.dump_model()`."""
        trees, features = dumped["tree_info"], dumped["max_feature_idx"] + 1
        leaves = max(tree["num_leaves"] for tree in trees)
        shape, bits = (leaves - 1, len(trees)), np.min_scalar_type(2**leaves - 1)
        self._rows, self._masks = np.zeros(shape, np.intp), np.zeros((*shape, 1), bits)
        thresholds, self._values = np.zeros((*shape, 1)), np.zeros((len(trees), leaves))
        for number, tree in enumerate(trees):
            splits, values = _walk(tree["tree_structure"], 0)
            self._values[number, : len(values)] = values
            for place, (node, mask) in enumerate(splits):
                missing_left = (
                    node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
                )
                self._rows[place, number] = node["split_feature"] + features * (not missing_left)
                thresholds[place, number], self._masks[place, number] = node["threshold"], mask
        with np.errstate(over="ignore"):
            near = thresholds.astype(np.float32)
        self._thresholds = np.where(near > thresholds, np.nextafter(near, np.float32(-np.inf)), near)
        self._firsts = np.arange(len(trees))[:, None] * leaves

    def scores(self, features: np.ndarray) -> np.ndarray:
        """From float32 `[features, rows]`."""
        starts = range(0, max(features.shape[1], 1), _ROWS_AT_ONCE)
        return np.concatenate([self._scores(features[:, start : start + _ROWS_AT_ONCE]) for start in starts])

    def _scores(self, features: np.ndarray) -> np.ndarray:
        features = np.minimum(features, np.finfo(np.float32).max)
        # NaN is above no threshold. For the splits that send it to the right, there is a copy with infinity.
        both = np.concatenate([features, np.fmin(features, np.inf)])
        ruled_out = np.zeros((len(self._values), features.shape[1]), self._masks.dtype)
        for rows, thresholds, masks in zip(self._rows, self._thresholds, self._masks, strict=True):
            ruled_out |= (both.take(rows, 0) > thresholds) * masks
        leaves = np.bitwise_count(ruled_out & ~(ruled_out + 1))
        return self._values.take(leaves + self._firsts).sum(0).astype(np.float32)


def _walk(node: dict[str, Any], first: int) -> tuple[list[tuple[dict[str, Any], int]], list[float]]:
    """The splits, each with a bit for every leaf on its left, and the leaves' values from left to right."""
    if "leaf_value" in node:
        return [], [node["leaf_value"]]
    left, lower = _walk(node["left_child"], first)
    right, upper = _walk(node["right_child"], first + len(lower))
    return [(node, (2 ** len(lower) - 1) << first), *left, *right], lower + upper
