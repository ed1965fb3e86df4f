"""The split log: its parts, and the counts of each item."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.data.shard_writer import ShardWriter, held_out_group_rows
from rec_pipeline.data.shards import Shards
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft
from rec_pipeline.tasks.recommend.dataset.splitting import HELD_OUT, Splitter
from rec_pipeline.tasks.recommend.dataset.spool import Spool
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts


def write_parts(
    draft: Draft, spool: Spool, splitter: Splitter, scratch: Path, on_progress: Callable[[float], None]
) -> dict[str, int]:
    """Returns the parts' counts, as facts. `on_progress` is given the share that is written."""
    writers = {part: ShardWriter(draft, part, scratch) for part in ("histories", "train")}
    for number, tables in enumerate(
        spool.map(lambda rows: (rows.to_arrow(), splitter.training(rows).to_arrow()))
    ):
        for writer, table in zip(writers.values(), tables, strict=True):
            writer.add(table)
        on_progress((number + 1) / len(spool))
    facts = {}
    facts["users"], facts["events"] = writers["histories"].finish()
    facts["train_users"], facts["train_events"] = writers["train"].finish()
    for part in HELD_OUT:
        writer = ShardWriter(draft, part, scratch, held_out_group_rows(splitter.lists[part]))
        for table in splitter.held_out(part):
            writer.add(table)
        facts[f"{part}_targets"], _ = writer.finish()
    return facts


def write_guests(draft: Draft, guests: Spool, scratch: Path) -> None:
    """A part that is only counted."""
    writer = ShardWriter(draft, "guests", scratch)
    for rows in guests:
        writer.add(rows.to_arrow())
    writer.finish()


def counted_histories(dataset: Artifact) -> Iterator[Sequences]:
    """The users' whole histories, and then the guests' baskets."""
    parts = ("histories", "guests") if SequenceDatasetFacts.of(dataset).guest_events else ("histories",)
    return (Sequences.from_arrow(table) for part in parts for _, table in Shards(dataset, part).scan())


def count_items(spool: Spool, splitter: Splitter, recent_days: int) -> dict[str, np.ndarray]:
    """The columns of `items.parquet`, and `events`: each item's count in the whole log."""

    def before_test(rows: Sequences) -> Sequences:
        return rows.first(splitter.before(rows, "test"))

    popularity, recent = _popularity(spool, before_test, recent_days)
    events, latest = _popularity(spool, lambda rows: rows, recent_days)
    return {
        "events": events,
        "train_events": splitter.train_events,
        "popularity": popularity,
        "recent_popularity": recent,
        "latest_popularity": latest,
    }


def _popularity(
    spool: Spool, select: Callable[[Sequences], Sequences], recent_days: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each item's count in the selected events, and in the `recent_days` that end with the last of them."""
    total, recent = np.zeros((2, spool.item_rows), dtype=np.int64)
    last = max(int(rows.times.max()) for rows in spool.map(select) if len(rows.times))
    for rows in spool.map(select):
        np.add.at(total, rows.items, 1)
        np.add.at(recent, rows.items[rows.times >= (last // DAY + 1 - recent_days) * DAY], 1)
    return total, recent
