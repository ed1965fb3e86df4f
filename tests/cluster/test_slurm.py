"""The Slurm launcher, against a real Slurm whose two nodes share only the store."""

import logging
import shutil
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest

from rec_pipeline.errors import InputError, PipelineError, StoppedError
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.recommendations import recommend_all
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline_resources.instance import open_instance
from tests.cluster.training import LONG, Training, until
from tests.command import command_json, sets
from tests.lab import TINY

pytestmark = pytest.mark.cluster

SLURM = (
    "compute.launcher={kind: slurm, nodes: 2, cpus_per_node: 1}",
    "compute.timeout=120",
    "compute.stop_grace=5",
)


@pytest.fixture
def training(lab, slurm, bucket):
    return Training(lab, bucket, *SLURM)


def lists(artifact):
    parts = [read_parquet(artifact, name).to_pandas() for name in artifact.names("part-")]
    return pd.concat(parts).sort_values(["user_id", "rank"], ignore_index=True)


def test_the_whole_graph_on_two_hosts_equals_two_ranks_on_one(lab, slurm, hosts, bucket, backbones):
    encoder = shutil.copytree(backbones.bert, hosts.folder / "encoder")
    settings = ("compute.ranks=2", "model.items.kind=ids_and_features", f"features.encoder={encoder}")
    settings += ("train.epochs=8", "train.batch_size=32", "tracking.loggers=[tensorboard]")
    settings += ("split.kind=time", "train.refit_epochs=0")
    store, before = Store(f"{bucket}/store"), len(slurm.jobs())
    places = ("--events", lab.events, "--items", lab.items, "--store", store.uri)

    result = command_json("run", *places, *sets(*TINY, *settings, *SLURM))

    kinds = ("item-features", "checkpoint", "item-embeddings", "blend", "evaluation", "recommendations")
    jobs = [job.split() for job in slurm.jobs("%j %T %D")[before:]]
    assert [(name[4:-18], *rest) for name, *rest in jobs] == [(kind, "COMPLETED", "2") for kind in kinds]
    assert not [file for file in files.list_files(store.uri) if "/_rec-" in file.uri]
    assert files.list_files(f"{store.uri}/logs")

    local = lab.train(*settings)
    project = lab.project(local.store, *settings)
    assert result["checkpoint"]["version"] == local.checkpoint.version
    assert result["checkpoint"]["weights_sha256"] == local.sha and result["checkpoint"]["tables"] == "sharded"
    embeddings = embed_items(open_pipeline(project, local.store, lab.pool), local.checkpoint)
    facts = evaluate(open_pipeline(project, local.store, lab.pool), embeddings).facts
    assert (result["metrics"], result["blend"]) == (facts["metrics"], facts["blend"])
    assert "blend" in result["blend"]["validation"], "no trees were fitted"
    bundle = Artifact.open(result["bundle"])
    copy = Path(local.store.location("bundle", bundle.version))
    for file in files.list_files(bundle.uri):
        files.create(str(copy / file.uri.removeprefix(f"{bundle.uri}/")), files.read_bytes(file.uri))
    [theirs] = store.all("recommendations")
    pd.testing.assert_frame_equal(
        lists(theirs), lists(recommend_all(open_pipeline(project, local.store, lab.pool), bundle))
    )

    with open_instance(store.uri) as instance:
        [run] = instance.get_runs()
        logged = instance.all_logs(run.run_id)
    assert run.status == dg.DagsterRunStatus.SUCCESS
    messages = "\n".join(entry.user_message for entry in logged)
    assert "Submitted Slurm job" in messages and "Step 10 of 80" in messages
    assert not [entry for entry in logged if entry.level >= logging.WARNING and "pipes" in entry.user_message]


def test_cancelled_then_preempted_then_robbed_of_a_node_it_ends_at_the_same_weights(
    lab, slurm, training, caplog
):
    before, reached = len(slurm.jobs()), []

    def cancel():
        yield from training.until_it_saves()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.run(meanwhile=cancel())
    assert "Training was stopped after step" in "".join(training.shown)  # What a rank printed.
    assert f"after step {training.saved()}." in "".join(training.shown) and not training.control_files()

    def mishaps():
        yield from training.until_it_saves()
        slurm.ask("sbatch", "--partition=urgent", "--nodes=1", "--output=/dev/null", "--wrap=true")
        yield from until(lambda: "Submitting it again" in caplog.text)
        assert f"after step {training.saved()}." in "".join(training.shown)
        yield from training.until_it_saves()
        reached.append(training.saved())
        slurm.crash("node-b")

    checkpoint = training.run(meanwhile=mishaps())

    assert checkpoint.facts["weights_sha256"] == lab.reference(*LONG).sha
    assert checkpoint.facts["resumed_from_step"] >= reached[0]
    assert "PREEMPTED" in caplog.text and "(2 of 5)" in caplog.text
    states = slurm.jobs()[before:]
    assert states[:3] == ["CANCELLED", "PREEMPTED", "COMPLETED"] and states[4:] == ["COMPLETED"]


def test_settings_reach_the_nodes_as_they_were_written(slurm, training, hosts):
    text = f'$(touch {hosts.folder}/ran) `touch {hosts.folder}/ran`; %j, "x" y'
    python = hosts.folder / "an interpreter's $name; true"
    python.write_text('#!/bin/sh\nprintf "%s|%s\\n" "$NOTE" "$5" >&2\nexit 3\n')
    python.chmod(0o755)
    store = Store(f"{training.store.uri} $HOME's")
    settings = [f"environment.NOTE={text}", f"python={python}", f"options=--wckey={text}", "minutes=7"]

    with pytest.raises(PipelineError, match="ended before node 0 had reached the store") as failure:
        training.run(*(f"compute.launcher.{setting}" for setting in settings), store=store)

    assert f"{text}|{store.uri}/checkpoint/" in str(failure.value)
    assert slurm.jobs("%l")[-1] == "7:00" and not (hosts.folder / "ran").exists()


def test_a_node_without_the_gpu_that_it_was_booked_with_refuses(slurm, training):
    resources = "compute.launcher={gpus_per_node: 1, memory_per_node: 1GiB}"
    hidden = "compute.launcher.environment.CUDA_VISIBLE_DEVICES="
    with pytest.raises(InputError, match=r"Node \d \(node-.\) of Slurm job \d+ needs 1 GPU"):
        training.run(resources, hidden, "compute.device=auto")
    assert slurm.jobs("%b %m")[-1].endswith("gpu:1 1G")


def test_a_folder_that_the_nodes_lack_is_named(lab, training):
    with pytest.raises(PipelineError, match="All nodes must share the store"):
        training.run(store=lab.new_store())


def test_what_slurm_refuses_is_bad_input(training):
    with pytest.raises(InputError, match=r"(?i)invalid partition"):
        training.run("compute.launcher.partition=nowhere")
    assert not training.control_files()


def test_a_job_that_waits_too_long_leaves_the_queue(slurm, training):
    with pytest.raises(
        PipelineError, match=r"got no node within .*start_timeout \(2 s\): PENDING, Partition"
    ):
        training.run("compute.launcher={partition: closed, start_timeout: 2}")
    assert slurm.jobs()[-1] == "CANCELLED"


def test_a_job_that_someone_else_cancels_is_not_submitted_again(slurm, training):
    def cancel():
        yield slurm.ask("scancel", slurm.jobs("%i")[-1])

    with pytest.raises(StoppedError, match="cancelled from outside"):
        training.run("compute.launcher.partition=closed", meanwhile=cancel())
