"""Real signals to real processes: nobody survives, and the same command goes on to the same weights."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.command import BIN, command_json, sets, wait_for

LONG = sets(
    *("train.epochs=18", "train.early_stopping.patience=null", "train.checkpoint_every=7"),
    *("train.validate_every_epochs=4", "gate.min_users=10000"),  # No verdict, so the run ends early.
    "compute.tables=local",  # Sixteen ranks start here, and each would import TorchRec.
    "recommend.sources=[model]",
)


def steps_saved(store):
    manifests = store.glob("work/checkpoint/*/step-*/rank-1.json")
    return max((int(path.parent.name.split("-")[1]) for path in manifests), default=0)


class Running:
    """A run that has saved at least two more snapshots than the store had."""

    def __init__(self, folder, store, *more):
        already = steps_saved(store)
        self.process = psutil.Popen(
            [BIN / "rec-pipeline", "run", "--store", store, "--json", *LONG, *more],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        wait_for(lambda: steps_saved(store) > already + 14, 120)
        self.family = self.process.children(recursive=True)
        self.ranks = {one.environ()["RANK"]: one for one in self.family if "RANK" in one.environ()}
        [self.torchrun] = self.process.children()

    def ended(self):
        def alive(process):
            try:
                return process.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        wait_for(lambda: not any(map(alive, self.family)), 15)
        _, errors = self.process.communicate(timeout=30)
        assert "Traceback" not in errors
        return self.process.returncode, errors


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_kills_of_every_kind_and_then_a_retry_end_at_the_unbroken_runs_weights(finished, tmp_path):
    store = tmp_path / "store"

    run = Running(finished.folder, store)
    run.process.send_signal(signal.SIGTERM)
    status, errors = run.ended()
    assert status == 1 and "stopped" in errors

    run = Running(finished.folder, store)
    run.process.kill()
    run.ended()

    run = Running(finished.folder, store)
    run.torchrun.kill()
    assert run.ended()[0] == 1

    run = Running(finished.folder, store)
    run.ranks["1"].kill()
    status, errors = run.ended()
    assert status == 1 and "Rank 1 was killed by SIGKILL" in errors

    run = Running(finished.folder, store, *sets("compute.retries=1"))
    reached = steps_saved(store)
    run.ranks["0"].kill()
    output, errors = run.process.communicate(timeout=200)
    resumed = json.loads(output)["checkpoint"]
    assert "Trying again" in errors and resumed["resumed_from_step"] >= reached - 7

    # Two runs of one version at once, which is also the unbroken run to compare with.
    rival = Running(finished.folder, tmp_path / "other")
    second = command_json("run", "--store", tmp_path / "other", *LONG, cwd=finished.folder)["checkpoint"]
    first = json.loads(rival.process.communicate(timeout=200)[0])["checkpoint"]
    assert first["weights_sha256"] == second["weights_sha256"] == resumed["weights_sha256"]
    assert command_json("verify", "--store", tmp_path / "other")["ok"]
