"""What a report is made from."""

from dataclasses import dataclass

import pyarrow as pa

from rec_pipeline.evaluation.outcomes.facts import Outcome
from rec_pipeline.reporting.standing import Standing
from rec_pipeline.storage.artifact import Artifact

NAMES = {
    "model": "This model",
    "champion": "Champion",
    "popular": "Popular",
    "recent_popular": "Recent popular",
    "network": "Network",
    "buy_again": "Buy again",
    "trending": "Trending",
    "co_occurrence": "Co-occurrence",
    "ease": "EASE",
    "content": "Content",
    "base_rate": "Base rate",
}


@dataclass(frozen=True)
class Subject:
    dataset: Artifact
    description: str
    """The dataset's size, in words."""
    checkpoint: Artifact
    evaluation: Artifact
    titles: pa.Table
    verdict: Artifact | None
    standing: Standing | None
    champion_evaluation: Artifact | None
    """The champion's evaluation on the same dataset."""
    earlier_verdicts: list[Artifact]
    """Oldest first."""
    outcomes: list[Outcome]
    """Of the published lists whose period was over by the dataset's last day, oldest first."""
