"""What a model that goes on learning trains on: the users with something new to it, and some others."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import pyarrow as pa

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences, end_of
from rec_pipeline.data.shard_writer import ShardWriter
from rec_pipeline.data.shards import Shards
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.tasks.recommend.facts import SequenceIncrementFacts

_FEWEST_USERS = 128
"""Others make up this many where next to nobody has anything new."""


@dataclass(frozen=True)
class Learned:
    """What a model has been trained on."""

    through: date
    items: pa.ChunkedArray
    dataset: Artifact


def write_increment(
    draft: Draft,
    dataset: Artifact,
    part: Literal["train", "histories"],
    learned: Learned,
    replay: float,
    seed: int,
) -> SequenceIncrementFacts:
    """Writes `train/` and `items.parquet` as a dataset has them, with `replay` others for each new user.

    A user is new who has a later event, one on an item that the model does not know, or more events than
    the model saw, as late ones make it.
    """
    shards, item_ids = Shards(dataset, part), read_parquet(dataset, "items.parquet", ["item_id"])["item_id"]
    unknown = numbers_in(item_ids, learned.items) < 0
    seen = _events_by_user(learned.dataset, dataset)
    counts, marks = np.zeros(len(item_ids), dtype=np.int64), []
    for _, table in shards.scan():
        rows = _trainable(table)
        np.add.at(counts, rows.items, 1)
        news = rows.count((rows.times >= end_of(learned.through)) | unknown[rows.items])
        marks.append((news > 0) | (rows.lengths > seen[rows.users]))
    chosen = np.concatenate(marks)
    new, others = int(chosen.sum()), np.flatnonzero(~chosen)
    replayed = min(max(round(replay * new), _FEWEST_USERS - new), len(others))
    chosen[np.random.default_rng([seed, learned.through.toordinal()]).choice(others, replayed, False)] = True

    with files.scratch_folder() as scratch:
        writer, done = ShardWriter(draft, "train", scratch), 0
        for _, table in shards.scan():
            rows = _trainable(table)
            writer.add(rows.take(np.flatnonzero(chosen[done : done + len(rows)])).to_arrow())
            done += len(rows)
        writer.finish()
    write_parquet(draft, "items.parquet", pa.table({"item_id": item_ids, "train_events": counts}))
    return SequenceIncrementFacts(
        new_users=new, replayed_users=replayed, new_items=int((unknown & (counts > 0)).sum())
    )


def _events_by_user(earlier: Artifact, dataset: Artifact) -> np.ndarray:
    """How many training events each user of `dataset` has in `earlier`."""
    theirs, ours = (read_parquet(one, "users.parquet")["user_id"] for one in (earlier, dataset))
    counts = np.zeros(len(theirs) + 1, dtype=np.int64)
    for _, table in Shards(earlier, "train").scan():
        rows = Sequences.from_arrow(table)
        counts[rows.users] = rows.lengths
    return counts[numbers_in(ours, theirs)]


def _trainable(table: pa.Table) -> Sequences:
    rows = Sequences.from_arrow(table)
    return rows.take(np.flatnonzero(rows.lengths >= 2))
