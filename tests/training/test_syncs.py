"""A GPU stays busy only while the host runs ahead of it."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from rec_pipeline.data.shards import Shards
from rec_pipeline.errors import PipelineError
from rec_pipeline.tables.readback import Readback
from rec_pipeline.training.batch import Step
from rec_pipeline.training.feeding import feed
from tests.backbones import hllm
from tests.lab import STRATEGIES
from tests.records import GRAPH, RANKER, Bench, edges, impressions
from tests.syncs import CHECK_OF_THE_LOSS, recording_syncs

CPU = torch.device("cpu")
BRIEF = ("train.max_steps=3", "train.clip_norm=1")
PIPELINED = ("compute.ranks=2", "compute.strategy=torchrec", "compute.sharding.pipeline=true")


def syncs_of(train, folder, *settings):
    train(*BRIEF, *settings, hook=["record_syncs", folder])
    return json.loads((folder / "syncs.json").read_text())


def test_every_kind_of_sync_is_noticed():
    values = torch.arange(4)
    with recording_syncs(CPU) as syncs:
        late = Readback(values[0])
        float(values[0]), values.tolist(), values[values > 1], values[[0, 1]], values.unique()
        values.repeat_interleave(values), values.new_tensor(1), Readback(values[0]).read()
        assert len(syncs) == 8
        late.read(), values[values], values.repeat_interleave(values, output_size=6)
    assert syncs == ["test_syncs.test_every_kind_of_sync_is_noticed"] * 8


@pytest.mark.parametrize(
    "settings",
    [
        (),
        ("model.kind=hstu", "model.loss.kind=gbce"),
        STRATEGIES["ddp"],
        (*STRATEGIES["torchrec"], *PIPELINED),
        ("split.kind=time", "recommend.filter_seen=false"),
    ],
    ids=["sasrec", "hstu", "ddp", "torchrec", "period"],
)
def test_a_step_waits_only_to_check_the_loss(lab, tmp_path, settings):
    assert syncs_of(lab.train, tmp_path, *settings) == [CHECK_OF_THE_LOSS]


def test_language_towers_wait_only_to_check_the_loss_of_each_pass(lab, tmp_path, backbones):
    settings = hllm(backbones.bert, backbones.llama, "model.item_tower.tuning=full", "train.accumulation=2")
    assert syncs_of(lab.train, tmp_path, *settings) == [CHECK_OF_THE_LOSS] * 2


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (impressions, (*RANKER, "train.groups=[{prefix: tables.item, rate_multiplier: 2}]")),
        (impressions, (*RANKER, *PIPELINED)),
        (edges, (*GRAPH, "model.similarity=cosine", "model.destination_operator=diagonal")),
    ],
    ids=["ranker", "sharded ranker", "graph"],
)
def test_a_ranker_and_a_graph_wait_only_to_check_the_loss(lab, tmp_path, rows, settings):
    assert syncs_of(Bench(lab, tmp_path, rows(2000), settings).trained, tmp_path) == [CHECK_OF_THE_LOSS]


def test_the_pipeline_waits_only_for_what_it_started_a_step_earlier():
    taken, waits = [], []

    def exchange(rounds, ids):
        started = len(taken)

        def wait():
            waits.append((started, len(taken)))
            return exchange(rounds - 1, ids)

        return SimpleNamespace(wait=wait) if rounds else ids

    tables = SimpleNamespace(device=CPU, pipelined=True, prepare=dict)
    tables.send = lambda ids: {"item": (None, exchange(2, ids["item"]))}
    for step in feed((Step({"item": number}, [], 1) for number in range(12)), tables):
        taken.append(step.sent["item"][1])
    assert taken == list(range(12)) and len(waits) == 24
    assert all(ended == started + 1 for started, ended in waits if ended)  # At first it has to fill.


def test_validation_reads_a_sharded_table_once_for_all_row_groups(lab, tmp_path):
    trained = lab.train(*BRIEF, *STRATEGIES["torchrec"], hook=["count_table_passes", tmp_path])
    held_out = Shards(lab.dataset(trained.store), "validation")
    [ours], [theirs] = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    assert len(held_out.groups) > 4 and ours + theirs == held_out.rows


@pytest.mark.parametrize("every", [2, 3])
def test_a_gradient_that_is_not_finite_is_named_and_reaches_no_snapshot(lab, every):
    store = lab.new_store()
    with pytest.raises(PipelineError, match="The gradient is nan at step 3"):
        lab.train(f"train.checkpoint_every={every}", store=store, hook=["nan_gradient_at", 3])
    saved = {int(one.name.split("-")[1]) for one in Path(store.uri).glob("work/*/*/step-*")}
    assert saved == ({2} if every == 2 else set())
