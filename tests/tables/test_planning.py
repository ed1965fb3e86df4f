import pytest
import torch

from rec_pipeline.config.compute import ShardingSettings
from rec_pipeline.tables.planning import Devices, plan_shards, plan_tables
from rec_pipeline.tables.spec import TableSpec


def test_a_shard_lies_on_its_ranks_gpu_of_its_own_node(monkeypatch):
    """A global rank as the device's index would name a GPU that the second node lacks."""
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    settings = ShardingSettings(memory_per_rank="1GiB", pinned={"item": "row_wise"})

    plan = plan_tables([TableSpec("item", 1000, 8, 0.1)], "sgd", settings, torch.device("cuda", 1), ranks=4)

    places = [str(shard.placement) for shard in plan.plan["item"]["item"].sharding_spec.shards]
    assert places == ["rank:0/cuda:0", "rank:1/cuda:1", "rank:2/cuda:0", "rank:3/cuda:1"]


@pytest.mark.parametrize("choice", [{}, {"pinned": {"item": "row_wise"}}, {"allowed": ["row_wise"]}])
@pytest.mark.parametrize(("rows", "ranks"), [(1, 2), (4, 3), (9, 4), (49, 8)])
def test_no_shard_is_empty(choice, rows, ranks):
    devices = Devices("cuda", 1, ranks, 2**30)
    shards = plan_shards([TableSpec("item", rows, 8, 0.1)], "sgd", ShardingSettings(**choice), devices)
    assert [shard.rows for shard in shards] == [rows]


def test_a_small_table_with_a_row_for_the_last_rank_stays_row_wise():
    settings, devices = ShardingSettings(pinned={"item": "row_wise"}), Devices("cpu", 1, 3, 2**30)
    shards = plan_shards([TableSpec("item", 5, 8, 0.1)], "sgd", settings, devices)
    assert [shard.rows for shard in shards] == [2, 2, 1]


def test_no_shard_on_a_gpu_is_wider_than_fbgemm_trains():
    settings, devices = ShardingSettings(allowed=["table_wise", "column_wise"]), Devices("cuda", 1, 1, 2**34)
    shards = plan_shards([TableSpec("item", 100, 4096, 0.1)], "sgd", settings, devices)
    assert [shard.columns for shard in shards] == [2048, 2048]
