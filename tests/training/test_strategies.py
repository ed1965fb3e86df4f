"""However the work is divided, the weights are those of a single process."""

from functools import partial

import numpy as np
import pytest

from rec_pipeline.errors import InputError, StoppedError
from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.tasks.registry import open_pipeline
from tests.lab import (
    ONLY_LAST_VALIDATED,
    PLAIN_SGD,
    STEPS_PER_EPOCH,
    STRATEGIES,
    Trained,
    assert_same_weights,
    zero,
)

INTO_THE_SECOND_EPOCH = (f"train.max_steps={STEPS_PER_EPOCH + 1}", ONLY_LAST_VALIDATED)
SGD = (*PLAIN_SGD, *INTO_THE_SECOND_EPOCH)
# Adam turns the rounding of a gradient near zero into a whole step, so it gets a wider tolerance.
ADAM = ("model.dropout=0", *INTO_THE_SECOND_EPOCH)


def sharded(ranks, kind):
    return (f"compute.ranks={ranks}", "compute.tables=sharded", f"compute.sharding.pinned.item={kind}")


PLACEMENTS = {
    **STRATEGIES,
    "ddp-3": ("compute.ranks=3", "compute.tables=local"),
    "sharded-1": ("compute.tables=sharded",),
    "table-wise": sharded(2, "table_wise"),
    "column-wise": sharded(2, "column_wise"),
    "data-parallel": sharded(2, "data_parallel"),
    "row-wise-3": sharded(3, "row_wise"),
    "pipelined": (*sharded(2, "row_wise"), "compute.sharding.pipeline=true"),
    "loader-workers": (*sharded(2, "row_wise"), "compute.loader_workers=2"),
}


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_weights_under_sgd_equal_a_single_process(lab, placement):
    """Pitfall: table gradients scaled by the number of ranks. The ranks' shares of targets are unequal."""
    reference, trained = lab.reference(*SGD), lab.reference(*SGD, *PLACEMENTS[placement])
    assert trained.checkpoint.version == reference.checkpoint.version
    assert_same_weights(trained, reference)
    assert trained.facts["best"]["metrics"] == pytest.approx(reference.facts["best"]["metrics"], abs=1e-3)


def test_that_comparison_would_notice_a_halved_table_gradient(lab):
    with pytest.raises(AssertionError):
        assert_same_weights(lab.train(*SGD, "train.table_optimizer.rate=0.05"), lab.reference(*SGD))


@pytest.mark.parametrize("strategy", ["ddp", "torchrec", "zero1", "zero2-offload", "zero3"])
def test_adamw_and_rowwise_adagrad_equal_a_single_process(lab, strategy):
    assert_same_weights(lab.train(*ADAM, *STRATEGIES[strategy]), lab.reference(*ADAM), 5e-4)


def test_fused_adagrad_equals_the_local_one(lab):
    adagrad = (*SGD, "train.table_optimizer.kind=adagrad", "train.table_optimizer.rate=0.01")
    assert_same_weights(lab.train(*adagrad, *sharded(2, "column_wise")), lab.reference(*adagrad), 5e-4)


@pytest.mark.slow
def test_deepspeeds_own_adam_equals_torchs_even_after_a_killed_compile(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    store = lab.new_store()
    project = lab.project(store, *ADAM, *STRATEGIES["zero2-offload"], "train.optimizer.kind=deepspeed_adam")

    def run(launch):
        return train(open_pipeline(project, store, launch), lab.dataset(store))

    def stop():
        if (tmp_path / "cpu_adam" / "build.ninja").exists():
            raise StoppedError

    with pytest.raises(StoppedError):
        run(partial(run_ranks, poll=stop))
    assert (tmp_path / "cpu_adam" / "lock").exists()
    assert_same_weights(Trained(store, run(run_ranks)), lab.reference(*ADAM), 5e-4)


@pytest.mark.parametrize("strategy", ["single", "ddp", "torchrec", "zero1", "zero2", "zero3"])
def test_accumulation_is_exact(lab, strategy):
    assert_same_weights(lab.train(*SGD, *STRATEGIES[strategy], "train.accumulation=3"), lab.reference(*SGD))


@pytest.mark.parametrize("placement", [PLACEMENTS["ddp-3"], PLACEMENTS["row-wise-3"], zero(3)])
def test_ranks_with_nothing_to_do_keep_step(lab, placement):
    """A batch of one user is one row, and validation has fewer users than ranks."""
    tiny = (*SGD, "train.batch_size=1", "train.max_steps=4", "split.max_validation_users=1")
    assert_same_weights(lab.train(*tiny, *placement), lab.reference(*tiny))


@pytest.mark.parametrize("strategy", ["single", "torchrec", "zero3"])
def test_bf16_is_close_to_fp32_and_has_a_version_of_its_own(lab, strategy):
    exact, mixed = lab.reference(*SGD), lab.train(*SGD, *STRATEGIES[strategy], "train.precision=bf16")
    assert mixed.checkpoint.version != exact.checkpoint.version
    assert 1e-5 < np.abs(mixed.weights["tables.item"] - exact.weights["tables.item"]).max() < 0.02


@pytest.mark.parametrize(
    ("kind", "ranks", "copies"),
    [("table_wise", 1, 1), ("row_wise", 2, 1), ("column_wise", 2, 1), ("data_parallel", 2, 2)],
)
def test_the_plan_is_recorded(lab, kind, ranks, copies):
    trained = lab.reference(*SGD, *sharded(2, kind))
    [shard] = trained.facts["plan"]
    assert trained.facts["tables"] == "sharded"
    assert (shard["table"], shard["type"], len(shard["ranks"])) == ("item", kind, ranks)
    assert shard["bytes"] == 60 * 16 * 4 * copies


@pytest.mark.parametrize("kind", ["row_wise", "column_wise"])
def test_a_table_is_published_in_blocks_whose_cut_changes_no_hash(lab, kind):
    whole = lab.reference(*SGD, *sharded(2, kind))
    cut = lab.train(*SGD, *sharded(2, kind), hook=["small_blocks"])
    assert len(cut.checkpoint.names("tables/")) > len(whole.checkpoint.names("tables/")) == 2
    assert cut.sha == whole.sha
    assert_same_weights(cut, whole, 0)


def test_a_pin_on_an_unknown_table_is_refused(lab):
    with pytest.raises(InputError, match=r"names 'users', but the model's tables are: item"):
        lab.train("compute.ranks=2", "compute.sharding.pinned.users=row_wise")
