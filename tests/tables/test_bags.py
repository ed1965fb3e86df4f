import pytest
import torch
import torch.distributed as dist
from torchrec.optim import RowWiseAdagrad

from rec_pipeline.config.compute import ShardingSettings
from rec_pipeline.errors import PipelineError
from rec_pipeline.tables.bags import POOLED, BagTables
from rec_pipeline.tables.sharded_bags import sharded_bags
from rec_pipeline.tables.spec import TableSpec

CPU = torch.device("cpu")
SPECS = [
    TableSpec("brand", 5, 4, 1.0, ("brand",), True, "bags"),
    TableSpec("item", 9, 4, 1.0, ("shown", "seen"), True, "bags"),
]
BAGS = {
    "ids": torch.tensor([4, 4, 8, 2, 8, 8, 0]),
    "weights": torch.tensor([1, 1, 1, 1, 0.5, 2, -1]),
    "lengths": torch.tensor([[1, 1], [1, 1], [0, 3]]),
}


@pytest.fixture(params=["local", "sharded"])
def tables(request, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    if request.param == "local":
        tables = BagTables.local(SPECS, CPU, "rowwise_adagrad")
    else:
        tables = sharded_bags(SPECS, CPU, "rowwise_adagrad", ShardingSettings())
    tables.initialize(seed=3)
    yield tables
    dist.destroy_process_group()


def whole(tables):
    return [next(iter(tables.weights()[spec.name].held.values())).clone() for spec in SPECS]


def test_weighted_bags_in_a_shared_table_are_pooled_and_updated(tables):
    brand, item = map(torch.nn.Parameter, whole(tables))
    reference = RowWiseAdagrad([brand, item], lr=0.1)
    for _ in range(2):
        rows = [[brand[4], item[8], torch.zeros(4)], [brand[4], item[2], 2.5 * item[8] - item[0]]]
        expected = torch.stack([torch.stack(row) for row in rows])
        lookup = tables.lookup(tables.prepare(BAGS), {"brand": 0.1, "item": 0.1})
        torch.testing.assert_close(lookup.rows[POOLED], expected)
        reference.zero_grad()
        for pooled in (lookup.rows[POOLED], expected):
            pooled.sin().sum().backward()
        tables.update(lookup)
        reference.step()
    torch.testing.assert_close(whole(tables), [brand.detach(), item.detach()])


def test_an_id_out_of_range_is_an_error(tables):
    with pytest.raises(PipelineError, match="Table brand has 5 rows, but row 5"):
        tables.prepare(BAGS | {"ids": BAGS["ids"] + 1})
