"""`tests/gpu` has to run where there is neither Dagster nor TorchRec. Some of it is tried so on the CPU."""

import os
import subprocess
import sys

import pytest

from tests.readme import ROOT

MISSING = ("dagster", "torchrec", "fbgemm_gpu")
CHOSEN = (
    "test_tasks.py::test_a_retriever_learns_and_is_promoted[sasrec]",
    "test_training.py::test_a_stopped_ranker_or_graph_ends_as_an_unbroken_one[graph]",
    "test_training.py::test_weights_under_sgd_equal_the_cpus[fused]",
    "test_speed.py::test_the_benchmark_runs",
)


@pytest.mark.slow
def test_they_run_without_dagster_and_torchrec(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({MISSING}))")
    settings = {"GPU_TESTS_DEVICE": "cpu", "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    command = [sys.executable, "-m", "pytest", *(f"tests/gpu/{name}" for name in CHOSEN)]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True)
    assert "3 passed, 1 skipped" in result.stdout, result.stdout + result.stderr
