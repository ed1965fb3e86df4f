"""Comparing the histories of two datasets."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rec_pipeline.data.changes import HashedEvents
from rec_pipeline.data.hashing import hash_texts, mix
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts


def trained_targets(earlier: Artifact, later: Artifact, part: str) -> np.ndarray:
    """For each row of a held-out part of `later`, whether its target is in `earlier`'s training part.

    It is if the user had that item there more often than the row's history has. So a repeat purchase is
    a new target, and one whose time has been corrected is not.
    """
    found = []
    for _, table in Shards(later, part).scan():
        rows, targets = Sequences.from_arrow(table), table["target"].to_numpy()
        held = rows.count(rows.items == np.repeat(targets, rows.lengths))
        found.append((rows.users, targets, rows.times[rows.offsets[:-1]], held))
    users, targets, starts, held = map(np.concatenate, zip(*found, strict=True))
    places = numbers_in(_ids(earlier, "user"), _ids(later, "user").take(users))
    items, trained = numbers_in(_ids(earlier, "item"), _ids(later, "item")), np.zeros(len(users), np.int64)
    for _, table in Shards(earlier, "train").scan():
        rows = Sequences.from_arrow(table)
        rows = rows.take(np.flatnonzero(places[rows.users] >= 0))
        own = np.repeat(places[rows.users], rows.lengths)
        same = (items[rows.items] == targets[own]) & (rows.times >= starts[own])  # Older ones have aged out.
        trained[places[rows.users]] = rows.count(same)
    return trained > held


def _ids(dataset: Artifact, side: str) -> pa.ChunkedArray:
    return read_parquet(dataset, f"{side}s.parquet", [f"{side}_id"])[f"{side}_id"]


def _histories(dataset: Artifact) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of each event's user, item and time."""
    for _, table in Shards(dataset, "histories").scan():
        rows = Sequences.from_arrow(table)
        yield np.repeat(rows.users, rows.lengths), rows.items, rows.times


def sequence_events(earlier: Artifact, later: Artifact) -> tuple[HashedEvents, HashedEvents]:
    """Leaves out the earlier events of users and items that the core filter has dropped since."""
    rare = [np.zeros(len(_ids(later, side)) + 1, bool) for side in ("user", "item")]
    if SequenceDatasetFacts.of(later).dropped["core_filter"]:
        rare[0][:-1] = rare[1][:-1] = True  # The last entry stands for an id that is gone from the log.
        for users, items, _ in _histories(later):
            rare[0][users] = rare[1][items] = False

    def events(dataset: Artifact) -> HashedEvents:
        hashes, left_out = [], []
        for side, own in zip(("user", "item"), rare, strict=True):
            ids = _ids(dataset, side)
            hashes.append(np.concatenate([hash_texts(chunk.cast(pa.string())) for chunk in ids.chunks]))
            left_out.append(own[numbers_in(ids, _ids(later, side))])
        for users, items, times in _histories(dataset):
            keep = ~(left_out[0][users] | left_out[1][items])
            yield times[keep], mix(mix(hashes[0][users] ^ times.view(np.uint64)) ^ hashes[1][items])[keep]

    return events(earlier), events(later)
