"""The contract of a source of candidates."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.ranking import Ranking


@dataclass(frozen=True, eq=False)
class ItemRules:
    """What a list may hold."""

    filter_seen: bool
    """Leave out the items that the user has had."""
    offered: np.ndarray | None = None
    """bool `[items]`: those that anyone may get; by default all."""


class Source(Protocol):
    """Items are numbered as the policy's are. In a history, -1 is an item that the policy does not know."""

    def covers(self, histories: Sequences) -> np.ndarray:
        """bool `[users]`: those for whom it has anything to go by."""

    def candidates(
        self,
        histories: Sequences,
        at: np.ndarray,
        k: int,
        rules: ItemRules,
        targets: np.ndarray | None = None,
    ) -> Ranking:
        """Each user's best `k` items within the rules, and the rank of the user's target among all items."""
