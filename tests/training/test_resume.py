"""Stopped, killed or damaged, a run goes on to the weights that it would have had."""

import errno
import os
import pickle
import re
from pathlib import Path

import pytest
import torch
from torch.distributed.checkpoint.metadata import StorageMeta

from rec_pipeline.errors import InputError, PipelineError, StoppedError
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from rec_pipeline.storage.verification import verify
from rec_pipeline.tables.base import Pieces
from rec_pipeline.training.snapshots import tensors
from tests.lab import ONLY_LAST_VALIDATED, STRATEGIES, assert_same_weights

# Moments, a warm-up, a decay and dropout: all that a careless resume would lose or repeat.
RUN = (
    "train.epochs=4",
    "train.schedule.kind=cosine",
    "train.schedule.warmup_steps=9",
    "train.checkpoint_every=3",
)
BRIEF = (*RUN, "train.max_steps=12", "train.checkpoint_every=100", "train.validate_every_epochs=2")
"""From a stop after step 7, it passes the end of the warm-up and of an epoch. The best weights come later."""
ACROSS_RANKS = (*BRIEF, "model.dropout=0", ONLY_LAST_VALIDATED)

PLACEMENTS = {
    **STRATEGIES,
    "ddp-3": ("compute.ranks=3", "compute.tables=local"),
    "table-wise": ("compute.ranks=2", "compute.sharding.pinned.item=table_wise"),
    "column-wise": ("compute.ranks=2", "compute.sharding.pinned.item=column_wise"),
    "workers-pipelined": ("compute.ranks=2", "compute.loader_workers=2", "compute.sharding.pipeline=true"),
    "deepspeed-adam": (*STRATEGIES["zero3-offload"], "train.optimizer.kind=deepspeed_adam"),
}


def stopped(lab, step, *overrides):
    store = lab.new_store()
    with pytest.raises(StoppedError, match=f"after step {step}"):
        lab.train(*overrides, store=store, hook=["stop_after", step])
    return store


def snapshots(store, kind):
    return sorted(Path(store.uri).glob(f"work/checkpoint/*/{kind}-*"))


def steps_of(folders):
    return [int(folder.name.split("-")[1]) for folder in folders]


def record(trained):
    history = trained.facts["history"]
    return history["validations"], [(epoch["targets"], epoch["loss_sum"]) for epoch in history["epochs"]]


IN_A_BUCKET = ["single", "ddp", "torchrec", "zero1", "zero2", "zero3"]


def assert_resumed_as_if_unbroken(resumed, unbroken):
    assert (resumed.facts["resumed_from_step"], unbroken.facts["resumed_from_step"]) == (7, None)
    assert resumed.facts["best"]["step"] > 7
    assert resumed.sha == unbroken.sha
    assert record(resumed) == record(unbroken)
    assert not files.list_files(f"{resumed.store.uri}/work")


@pytest.mark.parametrize(
    "placement",
    [
        pytest.param(name, marks=pytest.mark.slow if name == "deepspeed-adam" else ())
        for name in PLACEMENTS
        if name not in IN_A_BUCKET
    ],
)
def test_a_stopped_run_ends_bit_for_bit_as_an_unbroken_one(lab, placement):
    settings = (*BRIEF, *PLACEMENTS[placement])
    resumed = lab.train(*settings, store=stopped(lab, 7, *settings))
    assert_resumed_as_if_unbroken(resumed, lab.reference(*settings))


@pytest.mark.parametrize("step", [10, 20])
def test_a_stop_at_the_end_of_an_epoch_or_of_training(lab, step):
    resumed = lab.train(*RUN, store=stopped(lab, step, *RUN))
    assert (resumed.facts["resumed_from_step"], resumed.sha) == (step, lab.reference(*RUN).sha)


def test_best_weights_and_patience_from_before_the_stop_still_count(lab):
    frozen_later = ("train.schedule={kind: piecewise, factors: {5: 0}}", "train.early_stopping.patience=3")
    settings = ("train.epochs=9", *frozen_later, *STRATEGIES["torchrec"])
    resumed = lab.train(*settings, "compute.ranks=3", store=stopped(lab, 17, *settings))
    assert (resumed.facts["best"]["step"], resumed.facts["steps"]) == (5, 20)
    assert resumed.sha == lab.train(*settings).sha


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (STRATEGIES["ddp"], ()),
        (STRATEGIES["ddp"], PLACEMENTS["ddp-3"]),
        (STRATEGIES["torchrec"], ("compute.tables=sharded",)),
        (STRATEGIES["torchrec"], (*STRATEGIES["torchrec"], "compute.ranks=3")),
        (PLACEMENTS["table-wise"], STRATEGIES["ddp"]),
        (STRATEGIES["zero3"], ()),
        (STRATEGIES["zero2"], (*STRATEGIES["zero1"], "compute.ranks=3")),
        (STRATEGIES["torchrec"], STRATEGIES["zero3"]),
    ],
)
def test_a_snapshot_resumes_on_other_ranks_with_its_optimizer_state(lab, before, after):
    resumed = lab.train(*ACROSS_RANKS, *after, store=stopped(lab, 7, *ACROSS_RANKS, *before))
    unbroken = lab.reference(*ACROSS_RANKS)
    assert resumed.facts["resumed_from_step"] == 7
    assert [targets for targets, _ in record(resumed)[1]] == [targets for targets, _ in record(unbroken)[1]]
    assert_same_weights(resumed, unbroken, 5e-4)


def test_column_shards_resume_on_other_ranks_but_not_as_rows(lab):
    settings = (*ACROSS_RANKS, *PLACEMENTS["column-wise"])
    store = stopped(lab, 7, *settings)
    with pytest.raises(InputError, match=r"does not fit this placement.*compute\.sharding"):
        lab.train(*ACROSS_RANKS, store=store)
    resumed = lab.train(*settings, "compute.tables=sharded", "compute.ranks=1", store=store)
    assert_same_weights(resumed, lab.train(*settings), 5e-4)


def test_the_last_snapshots_are_kept_and_the_best_apart_from_them(lab):
    store = stopped(
        lab, 19, *RUN, "train.keep_checkpoints=3", "train.schedule={kind: piecewise, factors: {5: 0}}"
    )
    assert steps_of(snapshots(store, "step")) == [15, 18, 19]
    assert steps_of(snapshots(store, "best")) == [5]


def test_snapshots_count_steps_across_epochs(lab):
    store = stopped(lab, 13, *RUN, "train.keep_checkpoints=99")
    assert steps_of(snapshots(store, "step")) == [3, 5, 6, 9, 10, 12, 13]


@pytest.mark.parametrize("victim", ["__1_0.distcp", ".metadata", "history.json", "rank-1.json"])
def test_a_damaged_snapshot_gives_way_to_the_one_before(lab, victim):
    settings = (*RUN, *STRATEGIES["torchrec"], "train.max_steps=13", ONLY_LAST_VALIDATED)
    store = stopped(lab, 8, *settings)
    older, newest = snapshots(store, "step")[-2:]
    content = bytearray((newest / victim).read_bytes())
    content[len(content) // 2] ^= 0xFF
    (newest / victim).write_bytes(content)
    os.utime(older, (0, 0))
    assert [victim in problem for problem in verify(store).problems] == [True]

    resumed = lab.train(*settings, store=store)
    assert victim in lab.pool.log and "passed over" in lab.pool.log
    assert (resumed.facts["resumed_from_step"], resumed.sha) == (6, lab.reference(*settings).sha)


def test_damaged_best_weights_are_never_published(lab):
    settings = (*RUN, "train.validate_every_steps=10")
    store = stopped(lab, 10, *settings)
    (snapshots(store, "best")[-1] / "dense.safetensors").write_bytes(b"")
    resumed = lab.train(*settings, store=store)
    assert (resumed.facts["resumed_from_step"], resumed.sha) == (9, lab.train(*settings).sha)


def test_sigkill_in_the_middle_of_a_save(lab):
    settings, store = (*RUN, *STRATEGIES["torchrec"]), lab.new_store()
    with pytest.raises(PipelineError, match="Rank 1 was killed by SIGKILL"):
        lab.train(*settings, store=store, hook=["killed_while_saving", 12])
    assert 12 in steps_of(snapshots(store, "step"))
    resumed = lab.train(*settings, store=store)
    assert (resumed.facts["resumed_from_step"], resumed.sha) == (10, lab.reference(*settings).sha)


def test_a_full_disk_is_named_and_loses_no_snapshot(lab):
    store = lab.new_store()
    with pytest.raises(PipelineError, match=f"{os.strerror(errno.ENOSPC)}|disk is full") as failure:
        lab.train(*RUN, store=store, hook=["disk_full_from", 9])
    assert store.uri in str(failure.value)
    resumed = lab.train(*RUN, store=store)
    assert resumed.facts["resumed_from_step"] >= 6
    assert resumed.sha == lab.reference(*RUN).sha


def test_training_goes_on_while_a_snapshot_is_on_its_way(lab):
    assert lab.train(*RUN, hook=["uploads_held_until", 8]).sha == lab.reference(*RUN).sha


@pytest.mark.parametrize("strategy", IN_A_BUCKET)
def test_every_strategy_resumes_from_a_bucket_bit_for_bit(lab, strategy, bucket, gcs_proxy):
    settings, store = (*BRIEF, *STRATEGIES[strategy]), Store(f"{bucket}/store")
    endpoint = [f"{name}={value}" for name, value in gcs_proxy.environment.items()]
    with pytest.raises(StoppedError):
        lab.train(*settings, store=store, hook=["stop_in_bucket", 7, *endpoint])
    resumed = lab.train(*settings, store=store, hook=["environment", *endpoint])
    assert_resumed_as_if_unbroken(resumed, lab.reference(*settings))
    assert not Path("gs:").exists()


def test_a_snapshots_index_names_only_classes_of_torch(tmp_path):
    """Those of the standard library move between releases of Python."""
    modules = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module.partition(".")[0])
            return super().find_class(module, name)

    tensors.save({"ones": Pieces.whole(torch.ones(3, 2))}, tmp_path)
    with (tmp_path / ".metadata").open("rb") as file:
        Recording(file).load()
    assert modules == {"torch"}


@pytest.mark.parametrize("module", [b"pathlib", b"pathlib._local"])
def test_a_snapshot_with_the_path_class_of_any_python_loads(tmp_path, module):
    tensors.save({"ones": Pieces.whole(torch.ones(3, 2))}, tmp_path)
    index = pickle.loads((tmp_path / ".metadata").read_bytes())
    index.storage_meta = StorageMeta(checkpoint_id=tmp_path)
    content, count = re.subn(rb"pathlib[.\w]*\n", module + b"\n", pickle.dumps(index, protocol=3))
    (tmp_path / ".metadata").write_bytes(content)
    tensors.load({"ones": Pieces.whole(loaded := torch.zeros(3, 2))}, str(tmp_path))
    assert count == 1 and loaded.sum() == 6


def test_an_index_that_would_run_code_is_not_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / ".metadata").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(PipelineError, match=r"refers to \w+\.mkdir"):
        tensors.load({}, str(tmp_path))
    assert not (tmp_path / "ran").exists()
