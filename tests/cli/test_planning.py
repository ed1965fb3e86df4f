import pytest
import torch
import torch.distributed as dist

from rec_pipeline.cli.planning import plan_cluster, show_plan
from rec_pipeline.config.loading import load_project
from rec_pipeline.errors import InputError
from rec_pipeline.tables.sharded import ShardedTables
from rec_pipeline.tasks.registry import TASKS

EIGHTY = "compute.sharding.memory_per_rank=80GiB"


@pytest.fixture
def plan(tmp_path):
    def make(*settings, rows=("1e9",), nodes=8, gpus=8):
        return plan_cluster(load_project(overrides=[f"store={tmp_path}/none", *settings]), rows, nodes, gpus)

    return make


def test_a_billion_rows_on_8_nodes_of_8_gpus(plan, capsys, tmp_path):
    result = plan(EIGHTY, "model.width=256")
    [table] = result["tables"]
    assert table["type"] == "row_wise" and [shard["rows"] for shard in table["shards"]] == [15_625_000] * 64
    assert [rank["node"] for rank in result["ranks"]] == sorted(list(range(8)) * 8)
    for rank in result["ranks"]:
        assert (rank["weight_bytes"], rank["optimizer_bytes"]) == (16_000_000_000, 62_500_000)
        assert 16_062_500_000 <= rank["bytes"] < 16_100_000_000
    show_plan(result)
    assert "0-63 0-7 14.90 GiB 59.60 MiB" in " ".join(capsys.readouterr().out.split())
    assert not list(tmp_path.iterdir())


def test_the_cluster_of_the_settings_is_the_default(plan):
    cluster = "compute.launcher={kind: slurm, nodes: 3, gpus_per_node: 4}"
    result = plan(EIGHTY, cluster, "compute.ranks=6", rows=["item=1000"], nodes=None, gpus=None)
    assert [result["devices"][key] for key in ("kind", "nodes", "per_node")] == ["cuda", 3, 2]


def test_a_graph_and_a_ranker_need_no_data(plan):
    graph = plan(EIGHTY, "model.kind=kge", rows=["user=1e9", "item=1e6"])
    assert {table["name"]: table["rows"] for table in graph["tables"]} == {"item": 10**6, "user": 10**9}
    features = "impressions={labels: {click: {}}, categorical: {user: {buckets: 5000}, item: {}}}"
    ranker = plan(EIGHTY, "model.kind=dcn", features, rows=["item=70"])
    assert {table["name"]: table["rows"] for table in ranker["tables"]} == {"item": 70, "user": 5000}


def test_local_tables_are_whole_on_every_rank(plan):
    result = plan(EIGHTY, "compute.strategy=ddp", rows=["1000"])
    assert {rank["weight_bytes"] for rank in result["ranks"]} == {1000 * 64 * 4}


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise_adagrad"])
def test_its_sizes_are_what_training_allocates_for_the_latest_dataset(lab, optimizer, monkeypatch):
    store = lab.new_store()
    project = lab.project(store, f"train.table_optimizer.kind={optimizer}")
    [rank] = plan_cluster(project, [], None, None)["ranks"]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        specs = TASKS[project.task.name].tables(project, lab.dataset(store), ())
        [real] = ShardedTables(specs, torch.device("cpu"), optimizer, project.compute.sharding).plan()
    finally:
        dist.destroy_process_group()
    assert rank["weight_bytes"] + rank["optimizer_bytes"] == real.bytes > 0


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ([EIGHTY], {"nodes": 1, "gpus": 2}, r"cannot fit 244,141 MiB .* on 2 rank\(s\)"),
        ([], {}, "--memory 80GiB"),
        ([EIGHTY], {"rows": []}, "no dataset .* --rows item=N"),
        ([EIGHTY], {"rows": ["user=5"]}, "tables are: item"),
        *(([EIGHTY], {"rows": [text]}, "whole number") for text in ("0", "1.5", "nan", "many", "1e99")),
        ([EIGHTY], {"nodes": 10**6}, "up to 16,384 devices"),
        (["model.kind=hllm"], {}, "has no table"),
    ],
)
def test_refusals(plan, settings, options, message):
    with pytest.raises(InputError, match=message):
        plan(*settings, **options)
