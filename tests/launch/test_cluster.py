"""The launcher's and the nodes' judgement, in cases that a real cluster is slow to bring about."""

import os
import subprocess
import sys
import threading

import pytest

from rec_pipeline.config.loading import load_project
from rec_pipeline.config.placement import place
from rec_pipeline.errors import DivergedError, InputError, PipelineError
from rec_pipeline.launch.cluster import launching
from rec_pipeline.launch.cluster.control import (
    ControlChannel,
    Heartbeat,
    JobRequest,
    NodeExit,
    NodeReport,
    code_digest,
)
from rec_pipeline.launch.cluster.outages import retry
from rec_pipeline.launch.cluster.outcome import Node, judge
from rec_pipeline.launch.cluster.slurm import SlurmSubmission
from rec_pipeline.launch.cluster.submission import InterruptionError, Status, node_command
from rec_pipeline.launch.job import Answer, Failure, Job
from rec_pipeline.launch.results import Results
from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Recipe
from tests.cluster.training import Training, until
from tests.command import wait_for

BROKEN = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer"


def job_with(folder, *settings):
    project = load_project(overrides=["compute.launcher={kind: slurm, nodes: 2}", *settings])
    recipe = Recipe(kind="checkpoint", code_version=1)
    return Job(recipe=recipe, project=project, placement=place(project.compute), draft=str(folder))


def failed(rank, kind, message, time=0, signalled=False):
    results = Results(failures={rank: Failure(kind=kind, message=message, time=time)})
    return Node("b", 0, message, NodeExit(results=results, signalled=signalled))


def killed(number, output=""):
    return Node("b", 0, f"{output}\nrank : 1 (local_rank: 0)\n  exitcode : -{number}", NodeExit())


@pytest.mark.parametrize(
    ("second", "kind", "message"),
    [
        (failed(1, "unexpected", "KeyError: 7", time=9), PipelineError, "Rank 1 failed:\nKeyError"),
        (failed(1, "diverged", "The loss is nan", time=9), DivergedError, "The loss is nan"),
        (failed(1, "stopped", "Stopped", signalled=True), InterruptionError, r"Node 1 \(b\) .* told to stop"),
        (failed(1, "stopped", "Stopped"), PipelineError, "no contact with the other nodes"),
        (killed(9), PipelineError, "Rank 1 was killed by SIGKILL"),
        (killed(6), PipelineError, "Rank 1 was killed by SIGABRT"),
        (killed(6, "Watchdog caught collective operation timeout"), PipelineError, "no contact"),
        (Node("b", 0, ending=NodeExit(abandoned=True)), InterruptionError, "lost contact with the launcher"),
        (Node("b", 0), InterruptionError, "was lost"),
        (Node("b", 0, ending=NodeExit(refusal="is full.")), InputError, r"Node 1 \(b\) of the job is full"),
    ],
)
def test_the_cause_is_shown_and_not_the_broken_connection_that_follows(tmp_path, second, kind, message):
    with pytest.raises(PipelineError, match=message) as raised:
        judge(job_with(tmp_path), "the job", {0: failed(0, "unexpected", BROKEN), 1: second}, Status("ended"))
    assert type(raised.value) is kind


def test_a_report_that_is_sent_twice_arrives_once(anywhere):
    launcher, node, forgetful = (ControlChannel(anywhere) for _ in range(3))
    node.send(10, NodeReport(address="first"))
    assert [report.address for _, report in launcher.receive()] == ["first"]
    forgetful.send(10, NodeReport(address="first"))
    node.send(10, NodeReport(address="second"))
    assert list(launcher.receive()) == [(10, NodeReport(address="second"))] and not files.list_files(anywhere)


class Scripted:
    """A submission whose nodes write once. `endings` are theirs; a node with `None` then falls silent."""

    title = "the job"

    def __init__(self, *endings, outages=0):
        self.endings, self.outages, self.withdrawn = endings, outages, False

    def submit(self, channel_uri):
        self.channel = ControlChannel(channel_uri)
        for number, ending in enumerate(self.endings):
            self.channel.send(number, NodeReport(address="host", ending=ending))

    def status(self):
        self.outages -= 1
        if self.outages >= 0:
            raise PipelineError("The scheduler is down.")
        return Status("ended" if self.channel.read_heartbeat().over else "active")

    def withdraw(self):
        self.withdrawn = True


def answered(rank):
    return NodeExit(results=Results(answers={rank: Answer(facts={"rank": rank})}))


@pytest.fixture
def run_scripted(tmp_path, monkeypatch):
    def run(submissions, *settings, store=tmp_path):
        waiting = iter(submissions)
        monkeypatch.setattr(launching, "check_launcher", lambda _: None)
        monkeypatch.setattr(launching, "_submission", lambda *_: next(waiting))
        return run_ranks(job_with(store, *settings))

    return run


def test_a_silent_node_is_replaced_and_a_schedulers_outage_is_sat_out(run_scripted, tmp_path, caplog):
    submissions = [Scripted(answered(0), None), Scripted(answered(1), answered(0), outages=1)]
    answers = run_scripted(submissions, "compute.timeout=1")
    assert [answer.facts["rank"] for answer in answers] == [0, 1]
    assert caplog.messages == [
        "Node 1 (host) of the job has been silent for 1 s. Submitting it again (1 of 5)."
    ]
    assert all(one.withdrawn for one in submissions) and not list(tmp_path.iterdir())


def test_a_scheduler_that_hangs_or_hiccups_stops_no_heartbeat_and_leaves_no_job(run_scripted):
    class Unsteady(Scripted):
        def __init__(self):
            super().__init__()
            self.failures = {"submit", "withdraw"}

        def fail_once(self, call):
            if call in self.failures:
                self.failures.remove(call)
                raise PipelineError("The scheduler is down.")

        def submit(self, channel_uri):
            self.fail_once("submit")
            super().submit(channel_uri)

        def status(self):
            wait_for(lambda: self.channel.read_heartbeat().count > 4, 30)
            for number in range(2):
                self.channel.send(number, NodeReport(address="host", ending=answered(number)))
            return Status("ended")

        def withdraw(self):
            self.fail_once("withdraw")
            super().withdraw()

    submission = Unsteady()
    assert len(run_scripted([submission], "compute.timeout=1")) == 2
    assert submission.withdrawn and not submission.failures


def test_a_slurm_job_whose_sbatch_timed_out_is_not_submitted_twice(tmp_path, monkeypatch):
    scripts = {
        "sbatch": f"echo 17 >> {tmp_path}/jobs; echo 'Socket timed out on send/recv operation' >&2; exit 1",
        "squeue": f"cat {tmp_path}/jobs",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    job = job_with(tmp_path)
    submission = SlurmSubmission("name", job.project.compute.launcher, job.placement)
    retry(lambda: submission.submit("channel"), 30)
    assert submission.title == "Slurm job 17" and (tmp_path / "jobs").read_text() == "17\n"


def test_a_store_that_stays_down_is_named_and_the_job_withdrawn(run_scripted, bucket, gcs_proxy, monkeypatch):
    class LosingTheStore(Scripted):
        def submit(self, channel_uri):
            gcs_proxy.inject(503, times=None)

        def status(self):
            return Status("active")

    monkeypatch.setenv("REC_PIPELINE_GCS_PATIENCE", "0")
    with pytest.raises(PipelineError, match=f"{bucket}.*status 503") as raised:
        run_scripted([submission := LosingTheStore()], "compute.timeout=0.2", store=bucket)
    assert raised.value.exit_status == 1 and submission.withdrawn


class OneRealNode:
    title = "the job"

    def submit(self, channel_uri):
        command = node_command(sys.executable, "NUMBER", channel_uri)
        self.node = subprocess.Popen(command, env=os.environ | {"NUMBER": "0"})

    def status(self):
        return Status("active" if self.node.poll() is None else "ended")

    def withdraw(self):
        self.node.kill()
        self.node.wait()


@pytest.mark.parametrize(
    ("fault", "method"), [(503, None), pytest.param(401, "POST", marks=pytest.mark.slow)]
)
def test_launcher_node_and_rank_ride_out_an_outage_longer_than_the_silence(
    lab, bucket, gcs_proxy, monkeypatch, fault, method
):
    monkeypatch.setenv("REC_PIPELINE_GCS_PATIENCE", "0.2")
    monkeypatch.setattr(launching, "check_launcher", lambda _: None)
    monkeypatch.setattr("rec_pipeline.lifecycle.checkpoint.check_launcher", lambda _: None)
    monkeypatch.setattr(launching, "_submission", lambda *_: OneRealNode())
    settings = ("compute.ranks=1", "compute.strategy=single", "train.epochs=3")
    training = Training(lab, bucket, "compute.launcher={kind: slurm, restarts: 0}", "compute.timeout=8")

    def outage():
        yield from until(lambda: any("/work/" in target for _, target in gcs_proxy.requests))
        gcs_proxy.inject(fault, times=None, method=method)
        threading.Timer(10, gcs_proxy.faults.clear).start()

    checkpoint = training.run(*settings, meanwhile=outage())
    assert checkpoint.facts["steps"] == 114 and checkpoint.facts["resumed_from_step"] is None
    assert "Trying again" in "".join(training.shown) and not training.control_files()


def test_restarts_come_to_an_end(run_scripted):
    submissions = [Scripted(answered(0), NodeExit(signalled=True)) for _ in range(2)]
    with pytest.raises(PipelineError, match=r"told to stop\. compute\.launcher\.restarts \(1\) is used up"):
        run_scripted(submissions, "compute.launcher.restarts=1")


@pytest.mark.parametrize("code", [code_digest(), "other"], ids=["killed-launcher", "other-code"])
def test_a_node_does_not_work_for_a_dead_launcher_or_with_other_code(tmp_path, code, monkeypatch):
    channel, job = ControlChannel(str(tmp_path)), job_with(tmp_path, "compute.timeout=1")
    channel.write_request(JobRequest(code=code, job=job.model_dump(mode="json"), environment={}))
    channel.write_heartbeat(Heartbeat())
    monkeypatch.setenv("NUMBER", "1")
    command = node_command(sys.executable, "NUMBER", channel.uri)
    assert subprocess.run(command, timeout=60).returncode == 1
    *_, (number, last) = channel.receive()
    assert number == 1 and not last.ending.signalled
    assert last.ending.abandoned == (code != "other")
    assert ("has other code" in (last.ending.refusal or "")) == (code == "other")
