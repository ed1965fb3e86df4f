import pickle
from pathlib import Path

import pyarrow as pa
import pytest

from rec_pipeline.data import shard_writer
from rec_pipeline.data.shards import Shards
from rec_pipeline.errors import PipelineError
from tests.data.datasets import build, random_log, table


@pytest.fixture(autouse=True)
def _small_groups(monkeypatch):
    monkeypatch.setattr(shard_writer, "GROUP_EVENTS", 200)
    monkeypatch.setattr(shard_writer, "FILE_GROUPS", 4)


@pytest.mark.parametrize("part", ["train", "test"])
def test_the_ranks_shares_make_up_the_files(tmp_path, part):
    dataset = build(tmp_path, random_log())
    shards = pickle.loads(pickle.dumps(Shards(dataset, part)))
    whole = pa.concat_tables(table(dataset, name) for name in dataset.names(f"{part}/"))
    assert shards.rows == len(whole)
    for ranks in (1, 3, len(shards.groups) + 2):
        shares = [list(shards.scan(rank, ranks)) for rank in range(ranks)]
        assert max(map(len, shares)) - min(map(len, shares)) <= 1
        numbered = sorted((pair for share in shares for pair in share), key=lambda pair: pair[0])
        assert pa.concat_tables(group for _, group in numbered).equals(whole)


def test_a_group_ends_with_the_user_who_fills_it(tmp_path):
    shards = Shards(build(tmp_path, random_log()), "histories")
    for group in shards.groups[:-1]:
        lengths = [len(items) for items in shards.read(group)["items"].to_pylist()]
        assert sum(lengths[:-1]) < 200 <= sum(lengths) == group.events


def test_a_group_holds_both_old_and_new_users(tmp_path):
    dataset = build(tmp_path, random_log(users=3000))
    for _, group in list(Shards(dataset, "histories").scan())[:-1]:
        assert 0.4 < group["user"].to_numpy().mean() / dataset.facts["users"] < 0.6


def test_held_out_parts_have_several_groups_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.undo()
    assert len(Shards(build(tmp_path / "small", random_log()), "test").groups) == 8
    monkeypatch.setattr(shard_writer, "_MOST_HELD_OUT_ROWS", 5)
    assert max(group.rows for group in Shards(build(tmp_path / "large", random_log()), "test").groups) == 5


def test_a_row_group_costs_one_request_and_passing_faults_are_retried(bucket, gcs_proxy):
    dataset = build(bucket, random_log())
    shards = Shards(dataset, "train")
    gcs_proxy.reset()
    tables = [shards.read(group) for group in shards.groups]
    assert len(gcs_proxy.requests) == len(shards.groups) + len(dataset.names("train/"))  # And the footers.
    faults = [gcs_proxy.inject(kind, path="train/") for kind in (503, "cut")]
    assert [group for _, group in shards.scan()] == tables
    assert [fault.hits for fault in faults] == [1, 1]


def test_no_damaged_byte_goes_unnoticed(tmp_path):
    dataset = build(tmp_path, random_log())
    path = Path(dataset.file("train/00000.parquet"))
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(4, len(whole), 97)]
    for damaged in [*flipped, whole[:-1], b""]:
        path.write_bytes(damaged)
        with pytest.raises(PipelineError, match=r"train/00000\.parquet does not match its checksum\. Remove"):
            list(Shards(dataset, "train").scan())
    path.unlink()
    with pytest.raises(PipelineError, match=r"train/00000\.parquet is missing"):
        list(Shards(dataset, "train").scan())
