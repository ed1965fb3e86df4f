import os

import psutil
import pytest

from rec_pipeline.errors import PipelineError, StoppedError
from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.tasks.registry import open_pipeline
from tests.lab import Trained


def servers():
    return [one for one in psutil.Process().children() if "rec_pipeline.worker.forkserver" in one.cmdline()]


def test_one_server_forks_every_rank_however_the_last_one_ended(lab, monkeypatch):
    monkeypatch.setenv("A_NEW_SETTING", "1")  # No server of another test is used.
    store, seen = lab.new_store(), set()

    def run(act, *overrides):
        def poll():
            for server in servers():
                for rank in server.children():
                    if os.getsid(rank.pid) == rank.pid:  # Not a program that an import runs.
                        seen.add(server.pid)
                        act(rank)

        pipeline = open_pipeline(lab.project(store, *overrides), store, lambda job: run_ranks(job, poll=poll))
        return train(pipeline, lab.dataset(store))

    def stop(_):
        raise StoppedError

    with pytest.raises(PipelineError, match="Rank 0 was killed by SIGKILL"):
        run(psutil.Process.kill, "train.seed=1")
    with pytest.raises(StoppedError):
        run(stop, "train.seed=2")
    assert Trained(store, run(lambda _: None)).sha == lab.reference().sha
    [server] = servers()
    assert seen == {server.pid} and not server.children()
