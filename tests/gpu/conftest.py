import pytest

from tests.backbones import hllm
from tests.gpu.device import DEVICES
from tests.records import GRAPH, RANKER, Bench, edges, impressions


@pytest.fixture(scope="session", autouse=True)
def _needs_a_gpu():
    if not DEVICES:
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session")
def retrievers(backbones):
    """The settings of each kind."""
    return {
        "sasrec": (),
        "ligr": ("model.block=ligr", "model.heads=2", "model.blocks=2", "model.loss.sampling=popularity"),
        "features": ("model.items.kind=ids_and_features", f"features.encoder={backbones.bert}"),
        "hstu": ("model.kind=hstu", "model.heads=2", "model.loss.kind=gbce"),
        "period": ("split.kind=time", "recommend.filter_seen=false"),
        "hllm": hllm(backbones.bert, backbones.llama),
    }


@pytest.fixture(scope="session")
def benches(lab, tmp_path_factory):
    return {
        "ranking": Bench(lab, tmp_path_factory.mktemp("impressions"), impressions(), RANKER),
        "graph": Bench(lab, tmp_path_factory.mktemp("edges"), edges(), GRAPH),
    }
