import multiprocessing
import os
import select
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from rec_pipeline.data import lanes, shard_writer
from rec_pipeline.data.draws import uniform
from rec_pipeline.data.lanes import Position
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.stream import BatchStream, load
from rec_pipeline.errors import PipelineError
from tests.data.datasets import build, log_of, random_log, table

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

BEGINNING = Position(0, 0)


def small_groups(folder):
    """About 50 uneven row groups in two uneven files, and so several windows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_writer, "GROUP_EVENTS", 35)
        return build(folder, random_log())


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    return {
        "uneven files": small_groups(tmp_path_factory.mktemp("uneven")),
        "one file": build(tmp_path_factory.mktemp("one"), random_log()),
        "one row": build(tmp_path_factory.mktemp("row"), log_of(ann="a0 b1 c2 d3")),
    }


@pytest.fixture
def shards(datasets):
    shards = Shards(datasets["uneven files"], "train")
    assert len(shards.groups) > 32
    return shards


@pytest.fixture(params=[1024, 3], ids=["one lane", "five lanes"])
def any_lanes(request, monkeypatch):
    monkeypatch.setattr(lanes, "_PIECE_ROWS", request.param)


def users_of(rows, position):
    return rows.users.tolist()


def stream_of(shards, start=BEGINNING, epochs=2, batch_size=16, seed=0, collate=users_of, **options):
    return BatchStream(shards, batch_size, seed, collate, start, epochs, **options)


def order(stream, epoch):
    return [user for position, users in stream if position.epoch == epoch for user in users]


@pytest.mark.parametrize("name", ["uneven files", "one file", "one row"])
@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (3, 0), (2, 3)])
def test_each_row_comes_once_an_epoch_and_all_ranks_make_the_same_steps(
    datasets, name, ranks, workers, any_lanes
):
    dataset = datasets[name]
    expected = [row for file in dataset.names("train/") for row in table(dataset, file).to_pylist()]
    positions = [Position(epoch, batch) for epoch in (0, 1) for batch in range(-(-len(expected) // 16))]
    seen = {0: [], 1: []}
    for rank in range(ranks):
        stream = stream_of(Shards(dataset, "train"), collate=lambda rows, _: rows, rank=rank, ranks=ranks)
        batches = list(load(stream, workers))
        assert [position for position, _ in batches] == positions
        for position, rows in batches:
            seen[position.epoch] += rows.to_arrow().to_pylist()
    for rows in seen.values():
        assert sorted(rows, key=str) == sorted(expected, key=str)


@pytest.mark.parametrize("ranks", [2, 3, 7, 20])
def test_any_ranks_make_the_same_batches_together(shards, ranks, any_lanes):
    """The epoch's last batch has two rows, which leaves lanes and ranks without any."""
    size = (shards.rows - 2) // max(n for n in range(1, shards.rows // 15) if (shards.rows - 2) % n == 0)
    options = {
        "batch_size": size,
        "collate": lambda rows, whole: (rows.users.tolist(), whole.size, whole.common.users.tolist()),
        "with_common": True,
    }
    streams = [
        stream_of(shards, rank=rank, ranks=ranks, cost=lambda rows: rows.lengths, **options)
        for rank in range(ranks)
    ]
    for (_, (everyone, count, common)), *theirs in zip(stream_of(shards, **options), *streams, strict=True):
        users, counts, commons = zip(*(share for _, share in theirs), strict=True)
        assert sorted(user for own in users for user in own) == sorted(everyone)
        assert max(map(len, users)) == -(-count // ranks) and set(counts) == {len(everyone)}
        assert common and set(common) <= set(everyone) and commons == (common,) * ranks


def test_ranks_that_divide_a_lane_get_even_costs(shards):
    def spread(**options):
        options |= {
            "batch_size": 64,
            "collate": lambda rows, _: rows.lengths.clip(0, 12).sum(),
            "ranks": 2,
            "epochs": 8,
        }
        return np.std(
            np.diff([[cost for _, cost in stream_of(shards, rank=n, **options)] for n in (0, 1)], axis=0)
        )

    assert spread(cost=lambda rows: rows.lengths) < spread() / 2


def test_within_a_lane_the_order_depends_on_the_seed_and_the_epoch_alone(shards):
    first = order(stream_of(shards), 0)
    for batch_size in (1, 7, shards.rows, 1000):
        stream = stream_of(shards, batch_size=batch_size, epochs=1)
        assert order(stream, 0) == first
        sizes = [len(users) for _, users in stream]
        assert len(sizes) == stream.batches_per_epoch
        assert set(sizes[:-1]) <= {batch_size}
    assert order(stream_of(shards), 1) != first
    assert order(stream_of(shards, seed=1), 0) not in (first, order(stream_of(shards), 1))


def test_a_batch_mixes_row_groups(shards, any_lanes):
    home = {user: number for number, group in shards.scan() for user in group["user"].to_pylist()}
    assert np.mean([len({home[user] for user in users}) / len(users) for _, users in stream_of(shards)]) > 0.6


def test_a_stream_can_start_at_every_position(shards, any_lanes):
    whole = list(stream_of(shards))
    for index, (position, _) in enumerate(whole):
        assert list(stream_of(shards, position)) == whole[index:]
    assert list(stream_of(shards, Position(2, 0))) == []


@pytest.mark.parametrize("workers", [0, 1, 2, 3])
def test_a_restored_position_reaches_the_workers(shards, workers):
    whole, count = list(stream_of(shards)), stream_of(shards).batches_per_epoch
    for batch in (5, count - 1, count):
        assert list(load(stream_of(shards, Position(0, batch)), workers)) == whole[batch:]


def test_a_position_outside_the_epoch_is_refused(shards):
    with pytest.raises(ValueError, match="not in an epoch"):
        stream_of(shards, Position(0, stream_of(shards).batches_per_epoch + 1))


class WatchedShards(Shards):
    def __init__(self, artifact):
        super().__init__(artifact, "train")
        self.reads = []
        self.changed = threading.Condition()

    def read(self, group):
        with self.changed:
            self.reads.append(group)
            self.changed.notify_all()
        return super().read(group)

    def wait_for(self, count, seconds=60):
        with self.changed:
            return self.changed.wait_for(lambda: len(self.reads) >= count, seconds)


def test_a_late_start_reads_only_the_last_window(shards):
    watched = WatchedShards(shards.artifact)
    stream = stream_of(watched, Position(9, shards.rows - 1), epochs=10, batch_size=1)
    assert len(list(stream)) == 1
    assert 0 < len(watched.reads) <= 16


def test_a_rank_reads_only_its_own_lanes(shards, monkeypatch):
    monkeypatch.setattr(lanes, "_PIECE_ROWS", 2)
    watched = WatchedShards(shards.artifact)
    for rank in range(8):
        list(stream_of(watched, epochs=1, rank=rank, ranks=8))
    assert len(shards.groups) <= len(watched.reads) < len(shards.groups) + 8


def test_draws_are_uniform_and_belong_to_their_keys():
    users, places = np.arange(-50, 150)[:, None], np.arange(100)
    draws = uniform([0, 1], users, places)
    assert np.array_equal(uniform([0, 1], users[::-3], places), draws[::-3])
    assert np.histogram(draws, 10, (0, 1))[0] == pytest.approx(np.full(10, 2000), rel=0.1)
    for other in (uniform([0, 2], users, places), np.roll(draws, 1, 0), np.roll(draws, 1, 1)):
        assert abs(np.corrcoef(draws.ravel(), other.ravel())[0, 1]) < 0.03


def test_reading_runs_one_window_ahead_and_no_further(shards):
    watched = WatchedShards(shards.artifact)
    batches = iter(stream_of(watched, batch_size=1))
    next(batches)
    assert watched.wait_for(17)
    assert not watched.wait_for(33, seconds=0.2)
    for _ in range(shards.rows - 1):
        next(batches)
    assert watched.wait_for(len(shards.groups) + 1), "the next epoch is read before this one is left"


def test_loading_leaves_the_random_state_of_training_alone(shards):
    state = torch.get_rng_state()
    list(load(stream_of(shards), workers=0))
    assert torch.equal(torch.get_rng_state(), state)


def test_closing_ends_the_workers(shards):
    others = set(multiprocessing.active_children())
    batches = load(stream_of(shards, epochs=1000), workers=2)
    next(batches)
    assert len(set(multiprocessing.active_children()) - others) == 2
    batches.close()
    assert not set(multiprocessing.active_children()) - others


def test_workers_outlast_a_signal_to_the_ranks_group_but_not_the_rank(shards):
    def rank():
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, lambda *_: None)
        batches = load(stream_of(shards, epochs=1000, collate=lambda *_: bytes(1_000_000)), workers=2)
        next(batches), next(batches)
        os.killpg(os.getpid(), signal.SIGTERM)
        for _ in range(20):
            next(batches)
        os.kill(os.getpid(), signal.SIGKILL)

    # The rank and its workers inherit this pipe, so it ends when the last of them has.
    ended, held = os.pipe()
    process = multiprocessing.get_context("fork").Process(target=rank)
    process.start()
    os.close(held)
    assert select.select([ended], [], [], 60)[0]
    os.close(ended)
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("workers", [0, 2])
def test_damage_is_reported_in_one_plain_message(tmp_path, workers):
    dataset = build(tmp_path, random_log())
    Path(dataset.file("train/00000.parquet")).write_bytes(b"")
    with pytest.raises(PipelineError, match=r"^/\S+ does not match its checksum[^\n]*$"):
        list(load(stream_of(Shards(dataset, "train")), workers))


def test_workers_read_a_bucket_after_their_parent_has(bucket, shards):
    remote = Shards(small_groups(bucket), "train")
    expected = list(stream_of(shards, epochs=1))
    assert list(load(stream_of(remote, epochs=1), workers=0)) == expected
    assert list(load(stream_of(remote, epochs=1), workers=2)) == expected
