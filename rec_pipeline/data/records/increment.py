"""What a ranker or a graph that goes on learning trains on: the rows that are new to it, and some others."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import pyarrow as pa

from rec_pipeline.data.records.dataset import FeatureStats, scan_whole
from rec_pipeline.data.records.reader import PARTS
from rec_pipeline.data.shard_writer import RecordWriter, without_dictionaries
from rec_pipeline.data.shards import Shards
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts

_FEWEST_ROWS = 1024
"""Others make up this many where next to nothing is new."""


class RecordIncrementFacts(Facts):
    new_rows: int
    replayed_rows: int


def write_record_increment(
    draft: Draft,
    dataset: Artifact,
    stats: FeatureStats,
    is_new: Callable[[pa.Table], np.ndarray],
    part: Literal["train", "histories"],
    replay: float,
    seed: int,
) -> RecordIncrementFacts:
    """Writes `train/` and the feature statistics as in a dataset. `histories` takes in the held-out days."""
    held_out = PARTS[1:] if part == "histories" else ()

    def trainable() -> Iterator[pa.Table]:
        random = np.random.default_rng(seed)
        yield from (rows for _, rows in Shards(dataset, "train").scan())
        yield from (rows.filter(stats.trains(rows, random)) for rows in scan_whole(dataset, held_out))

    for rows in scan_whole(dataset, ["train", *held_out]):
        stats.add(without_dictionaries(rows))
    chosen = np.concatenate([is_new(rows) for rows in trainable()])
    new, others = int(chosen.sum()), np.flatnonzero(~chosen)
    replayed = min(max(round(replay * new), _FEWEST_ROWS - new), len(others))
    chosen[np.random.default_rng([seed, len(chosen)]).choice(others, replayed, replace=False)] = True
    with files.scratch_folder() as scratch:
        writer, done = RecordWriter(draft, "train", scratch), 0
        for rows in trainable():
            writer.add(without_dictionaries(rows.filter(chosen[done : done + len(rows)])))
            done += len(rows)
        writer.finish()
    stats.write(draft)
    return RecordIncrementFacts(new_rows=new, replayed_rows=replayed)
