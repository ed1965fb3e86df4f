"""Scoring with LightGBM's trees by testing all splits at once (QuickScorer, Lucchese et al. 2015).

Each split that sends a row to the right rules out the leaves on its left, and the row ends in the first
leaf that is left. The scores are LightGBM's to the last bit, in a fraction of its time.
"""

from collections.abc import Mapping, Sequence

import numpy as np

_ROWS_AT_ONCE = 512
"""Their comparisons stay in the processor's cache."""
_MISSING_GO_LEFT, _KNOWS_MISSING = 2, 8
"""Bits of a split's `decision_type`. One that learned from no missing value takes it for 0."""


class SplitTable:
    """The trees have up to 64 leaves, and split only on numbers. Splits that test the same share a test."""

    def __init__(self, models: Sequence[str], features: int) -> None:
        """Each is from `Booster.model_to_string()`. Their scores are added up."""
        texts = (model.partition("\nend of trees")[0].split("\nTree=")[1:] for model in models)
        trees = [_fields(tree) for own in texts for tree in own]
        leaves = max(len(tree["leaf_value"]) for tree in trees)
        shape, bits = (leaves - 1, len(trees)), np.min_scalar_type(2**leaves - 1)
        self._tests, self._masks = np.zeros(shape, np.intp), np.zeros((*shape, 1), bits)
        tests, self._values = {(0, 0.0): 0}, np.zeros((len(trees), leaves))
        for number, tree in enumerate(trees):
            splits, values = _walk(tree, 0 if tree["left_child"] else ~0, 0)
            self._values[number, : len(values)] = values
            for node, mask in splits:
                kind, threshold = int(tree["decision_type"][node]), float(tree["threshold"][node])
                missing_left = kind & _MISSING_GO_LEFT if kind & _KNOWS_MISSING else threshold >= 0
                row = int(tree["split_feature"][node]) + features * (not missing_left)
                self._tests[node, number] = tests.setdefault((row, threshold), len(tests))
                self._masks[node, number] = mask
        self._rows, thresholds = np.array([row for row, _ in tests]), np.array([[own] for _, own in tests])
        near = np.minimum(thresholds, np.finfo(np.float32).max).astype(np.float32)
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
        goes_right = (both.take(self._rows, 0) > self._thresholds).astype(ruled_out.dtype)
        for tests, masks in zip(self._tests, self._masks, strict=True):
            ruled_out |= goes_right.take(tests, 0) * masks
        leaves = np.bitwise_count(ruled_out & ~(ruled_out + 1))
        return self._values.take(leaves + self._firsts).sum(0).astype(np.float32)


def _fields(tree: str) -> dict[str, list[str]]:
    return {name: values.split() for name, _, values in (line.partition("=") for line in tree.splitlines())}


def _walk(tree: Mapping[str, list[str]], node: int, first: int) -> tuple[list[tuple[int, int]], list[float]]:
    """The splits, each with a bit for every leaf on its left, and the leaves' values from left to right."""
    if node < 0:
        return [], [float(tree["leaf_value"][~node])]
    left, lower = _walk(tree, int(tree["left_child"][node]), first)
    right, upper = _walk(tree, int(tree["right_child"][node]), first + len(lower))
    return [(node, (2 ** len(lower) - 1) << first), *left, *right], lower + upper
