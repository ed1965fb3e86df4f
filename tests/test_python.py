"""What `make test-pythons` runs on each release of Python besides that of `.venv`."""

import signal
import subprocess

import pytest

from rec_pipeline.data.synthetic_shop import write_shop
from tests.command import BIN, command_json, sets, wait_for
from tests.lab import TINY


@pytest.mark.slow
def test_a_run_that_is_stopped_in_training_goes_on_to_a_champion(tmp_path):
    events, _ = write_shop(str(tmp_path), users=800, items=60, lively=True)
    settings = ("compute.tables=sharded", "train.epochs=20", "train.early_stopping.patience=null")
    settings += ("split.kind=time", "split.validation_days=21", "split.test_days=7")
    run = ["run", "--events", events, "--store", tmp_path / "store", *sets(*TINY, *settings)]
    with subprocess.Popen([BIN / "rec-pipeline", *run]) as first:
        wait_for(lambda: first.poll() or any(tmp_path.glob("store/work/*/*/step-*/rank-0.json")), 240)
        first.send_signal(signal.SIGTERM)
    assert first.returncode == 1

    result = command_json(*run)

    assert 0 < result["checkpoint"]["resumed_from_step"] < result["checkpoint"]["steps"]
    assert len(result["blend"]["sources"]) > 1
    assert (tmp_path / "store/current/recommendations.parquet").exists()
