"""What a rank knows about itself."""

import os
from dataclasses import dataclass
from pathlib import Path

from rec_pipeline.config.placement import Placement
from rec_pipeline.launch.rank.watchdog import Watchdog


@dataclass(frozen=True)
class Rank:
    number: int
    placement: Placement
    scratch: Path
    """This rank's temporary folder on the local disk."""
    watchdog: Watchdog

    @property
    def device(self) -> str:
        return f"cuda:{os.environ['LOCAL_RANK']}" if self.placement.device == "cuda" else "cpu"
