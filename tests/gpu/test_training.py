"""Training on a GPU. Each result is compared with the CPU's, which the other tests vouch for."""

from functools import partial

import pytest
import torch
import torch.distributed as dist

from rec_pipeline.config.compute import ShardingSettings
from rec_pipeline.config.placement import place
from rec_pipeline.errors import StoppedError
from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.local import LocalTables
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tasks.registry import open_pipeline
from tests.gpu.device import CUDA, DEVICE, DEVICES, only_on_cuda
from tests.lab import ONLY_LAST_VALIDATED, PLAIN_SGD, STRATEGIES, Trained, assert_same_weights, zero

pytestmark = pytest.mark.gpu

SGD = (*PLAIN_SGD, ONLY_LAST_VALIDATED)
ADAM = ("model.dropout=0", ONLY_LAST_VALIDATED)
TOLERANCE = 2e-4
SHARDED = ("compute.tables=sharded", "compute.sharding.pipeline=false")
OFFLOAD = "compute.deepspeed.offload_optimizer=true"
ZERO_ALONE = {
    **{f"zero{stage}-alone": zero(stage, ranks=1) for stage in (1, 2, 3)},
    **{f"zero{stage}-offload-alone": (*zero(stage, ranks=1), OFFLOAD) for stage in (1, 2, 3)},
}
PLACEMENTS = {
    **STRATEGIES,
    **ZERO_ALONE,
    "loader-workers": ("compute.loader_workers=2",),
    "recomputed": ("compute.activation_checkpointing=true", "train.accumulation=3"),
    "fused": SHARDED,
    "pipelined": ("compute.tables=sharded", "compute.sharding.pipeline=true", "compute.loader_workers=2"),
    "table-wise": (*SHARDED, "compute.ranks=2", "compute.sharding.pinned.item=table_wise"),
    "column-wise": (*SHARDED, "compute.ranks=2", "compute.sharding.pinned.item=column_wise"),
}
"""Those on two ranks go through NCCL."""


def train_on_gpus(lab, *settings, store=None, hook=()):
    store = store or lab.new_store()
    compute = lab.project(store, *settings).compute
    if compute.ranks > DEVICES:
        pytest.skip("it takes two GPUs")
    if compute.tables == "sharded" or compute.strategy == "torchrec":
        pytest.importorskip("torchrec")
    return lab.train(*settings, CUDA, store=store, hook=hook)


@only_on_cuda
def test_auto_is_a_rank_for_each_gpu_that_torch_sees(lab):
    placement = place(lab.project(lab.new_store(), "compute.device=auto", "compute.ranks=auto").compute)
    assert (placement.device, placement.ranks) == ("cuda", torch.cuda.device_count())


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_weights_under_sgd_equal_the_cpus(lab, placement):
    trained = train_on_gpus(lab, *SGD, *PLACEMENTS[placement])
    assert_same_weights(trained, lab.reference(*SGD), TOLERANCE)
    assert all(trained.facts["peak_memory_bytes"]), "a rank put nothing on its own GPU"


@pytest.mark.parametrize("placement", ["single", *ZERO_ALONE])
def test_weights_under_adamw_equal_the_cpus(lab, placement):
    assert_same_weights(train_on_gpus(lab, *ADAM, *PLACEMENTS[placement]), lab.reference(*ADAM), 1e-3)


@pytest.mark.parametrize("placement", ["zero2-alone", "zero3-offload-alone"])
def test_deepspeeds_own_adam_equals_torchs(lab, placement):
    trained = train_on_gpus(lab, *ADAM, *PLACEMENTS[placement], "train.optimizer.kind=deepspeed_adam")
    assert_same_weights(trained, lab.reference(*ADAM), 1e-3)


@pytest.mark.parametrize("model", ["ligr", "period", "features", "hstu"])
def test_other_retrievers_equal_the_cpus(lab, retrievers, model):
    settings = (*SGD, *retrievers[model], "train.optimizer.rate=0.01", "train.table_optimizer.rate=0.01")
    assert_same_weights(train_on_gpus(lab, *settings), lab.train(*settings), TOLERANCE)


@pytest.mark.parametrize("placement", ["single", "zero3-offload-alone"])
@pytest.mark.parametrize("model", ["sasrec", "hstu", "hllm"])
def test_bf16_follows_fp32(lab, retrievers, model, placement):
    settings = (*SGD, *retrievers[model], *PLACEMENTS[placement])
    runs = [train_on_gpus(lab, *settings, f"train.precision={precision}") for precision in ("fp32", "bf16")]
    exact, mixed = (run.facts["history"]["epochs"][-1]["loss_sum"] for run in runs)
    assert exact != mixed and mixed == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("model", ["sasrec", "hstu", "hllm"])
def test_compiled_blocks_give_the_same_weights(lab, retrievers, model, tmp_path):
    settings = (*SGD, *retrievers[model], "train.optimizer.rate=0.01", "train.table_optimizer.rate=0.01")
    compiled = train_on_gpus(lab, *settings, "compute.compile=true", hook=["count_compilations", tmp_path])
    assert int((tmp_path / "graphs").read_text()) >= 1
    assert_same_weights(compiled, train_on_gpus(lab, *settings), TOLERANCE)


def test_compiled_flash_attention_follows_the_plain(lab):
    runs = [train_on_gpus(lab, *SGD, "train.precision=bf16", f"compute.compile={on}") for on in (False, True)]
    plain, compiled = (run.facts["history"]["epochs"][-1]["loss_sum"] for run in runs)
    assert compiled == pytest.approx(plain, rel=0.01)


@only_on_cuda
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise_adagrad"])
def test_fused_kernels_update_as_plain_torch_does(optimizer):
    pytest.importorskip("torchrec")
    from rec_pipeline.tables.sharded import ShardedTables

    specs, ids = [TableSpec("item", 20_000, 64, 0.1)], torch.randperm(20_000)[:5000].to(DEVICE)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        results = []
        for kind in (LocalTables, partial(ShardedTables, settings=ShardingSettings())):
            tables = kind(specs, DEVICE, optimizer)
            tables.initialize(seed=1)
            for _ in range(3):
                lookup = tables.lookup({"item": ids}, {"item": 0.1})
                lookup.rows["item"].exp().sum().backward()
                tables.update(lookup)
            results.append(tables.read("item", torch.arange(20_000, device=DEVICE)))
    finally:
        dist.destroy_process_group()
    torch.testing.assert_close(*results, atol=1e-5, rtol=0)


# Moments, a warm-up, a decay and dropout: all that a careless resume would lose or repeat.
RESUMED = ("train.epochs=4", "train.schedule={kind: cosine, warmup_steps: 9}", ONLY_LAST_VALIDATED)


@pytest.mark.parametrize(
    ("model", "placement"),
    [
        *((model, "single") for model in ("sasrec", "period", "hstu", "hllm")),
        *(("sasrec", placement) for placement in (*ZERO_ALONE, "fused", "torchrec", "zero3")),
    ],
)
def test_with_ordered_sums_a_stopped_run_ends_bit_for_bit_as_an_unbroken_one(
    lab, retrievers, model, placement
):
    settings = (*RESUMED, *retrievers[model], *PLACEMENTS[placement], "train.precision=bf16")
    store = lab.new_store()
    with pytest.raises(StoppedError, match="after step 7"):
        train_on_gpus(lab, *settings, store=store, hook=["deterministic", 7])
    resumed = train_on_gpus(lab, *settings, store=store, hook=["deterministic"])
    assert resumed.facts["resumed_from_step"] == 7
    assert resumed.sha == train_on_gpus(lab, *settings, hook=["deterministic"]).sha


@pytest.mark.parametrize("task", ["ranking", "graph"])
def test_a_stopped_ranker_or_graph_ends_as_an_unbroken_one(benches, task):
    bench, settings = benches[task], (CUDA, ONLY_LAST_VALIDATED)
    store = Store(str(bench.lab.new_folder()))
    with pytest.raises(StoppedError, match="after step 7"):
        bench.trained(*settings, store=store, hook=["deterministic", 7])
    resumed, unbroken = (
        bench.trained(*settings, store=own, hook=["deterministic"]).checkpoint.facts for own in (store, None)
    )
    assert (resumed["resumed_from_step"], resumed["weights_sha256"]) == (7, unbroken["weights_sha256"])


@pytest.mark.parametrize(("first", "then"), [((CUDA,), ()), ((), (CUDA,))], ids=["to-cpu", "to-gpu"])
def test_a_snapshot_resumes_on_the_other_device(lab, first, then):
    store = lab.new_store()
    with pytest.raises(StoppedError):
        lab.train(*ADAM, *first, store=store, hook=["stop_after", 7])
    resumed = lab.train(*ADAM, *then, store=store)
    assert resumed.facts["resumed_from_step"] == 7
    assert_same_weights(resumed, lab.reference(*ADAM), 1e-3)


def test_a_rank_that_its_launcher_stops_saves_and_goes_on(lab):
    """In a process of its own, as the commands start it."""
    settings, store = (*SGD, "train.epochs=60", "train.optimizer.rate=0.01"), lab.new_store()

    def run(launch):
        return train(open_pipeline(lab.project(store, *settings, CUDA), store, launch), lab.dataset(store))

    def stop():
        if files.list_files(f"{store.uri}/work/*/*/step-*/rank-0.json"):
            raise StoppedError

    with pytest.raises(StoppedError):
        run(partial(run_ranks, poll=stop))
    resumed = Trained(store, run(run_ranks))
    assert resumed.facts["resumed_from_step"]
    assert_same_weights(resumed, lab.reference(*settings), 10 * TOLERANCE)
