import io
import json
import os
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from rich.console import Console

from rec_pipeline.cli import doctor

ROOT = Path(__file__).parents[2]
HEALTHY = {"torch": "2.13.0+cpu", "torchrec": "1.8.0", "fbgemm-gpu-cpu": "1.8.0", "fbgemm-gpu": None}
ON_CPU = {"torch": {"cuda": None, "gpus": []}}
ON_GPU = {"torch": {"cuda": "13.0", "gpus": ["H100"]}}
LOOKUP = {"fbgemm": {"device": "cpu"}}


@pytest.fixture
def install(monkeypatch):
    def install(changes):
        monkeypatch.setattr(doctor, "_version", lambda name: (HEALTHY | changes).get(name, "1.0"))

    monkeypatch.setattr(doctor.shutil, "which", lambda program: None)
    return install


@pytest.fixture
def replace_module(tmp_path, monkeypatch):
    def replace_module(name, source):
        (tmp_path / f"{name}.py").write_text(source)

    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return replace_module


def printed(diagnosis):
    output = io.StringIO()
    doctor.print_diagnosis(diagnosis, Console(file=output, width=60))
    return output.getvalue()


@pytest.mark.skipif(not find_spec("torchrec"), reason="TorchRec is not installed")
def test_the_installed_stack_does_a_real_lookup():
    diagnosis = doctor.diagnose()
    report = json.loads(json.dumps(diagnosis.to_json()))
    assert report["ok"] and report["packages"]["torchrec"] == "1.8.0"
    assert report["checks"][-1]["status"] == "ok"
    assert "gave the right sum" in printed(diagnosis)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            "raise OSError('/lib/fbgemm_gpu_py.so: undefined symbol: _ZN3c104impl')",
            "undefined symbol: _ZN3c104impl",
        ),
        ("import os; os.kill(os.getpid(), 11)", "crashed (Segmentation fault)"),
    ],
)
def test_an_fbgemm_built_for_another_torch(install, replace_module, monkeypatch, source, cause):
    install({})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    replace_module("fbgemm_gpu", source)
    diagnosis = doctor.diagnose()
    assert not diagnosis.ok
    assert [check.status for check in diagnosis.checks] == ["ok", "ok", "failed"]
    assert cause in printed(diagnosis)
    fix = "pip uninstall -y fbgemm-gpu-cpu && pip install torch==2.13.0 fbgemm-gpu-cpu==1.8.0"
    assert fix in printed(diagnosis)


def test_a_torch_that_hangs(install, replace_module, monkeypatch):
    install({})
    replace_module("torch", "import time; time.sleep(60)")
    monkeypatch.setattr(doctor, "PROBE_SECONDS", 0.3)
    diagnosis = doctor.diagnose()
    assert not diagnosis.ok and "no answer within 0.3 s" in printed(diagnosis)


@pytest.mark.parametrize(
    ("changes", "passed", "ok", "detail", "fix"),
    [
        ({"torchrec": None, "fbgemm-gpu-cpu": None}, ON_CPU, True, "are local", "--no-deps torchrec==1.8.0"),
        ({"torchrec": None, "fbgemm-gpu-cpu": None}, ON_GPU, True, "are local", "fbgemm-gpu==1.8.0 torchrec"),
        ({"torchrec": None}, ON_CPU | LOOKUP, True, "are local", "--no-deps torchrec==1.8.0"),
        ({"fbgemm-gpu-cpu": None}, ON_CPU, False, "without fbgemm", "fbgemm-gpu-cpu==1.8.0"),
        ({"fbgemm-gpu": "1.8.0"}, ON_CPU | LOOKUP, False, "both", "uninstall -y fbgemm-gpu fbgemm-gpu-cpu"),
        ({"fbgemm-gpu": "1.8.0", "fbgemm-gpu-cpu": None}, ON_CPU, False, "no GPU", "fbgemm-gpu-cpu==1.8.0"),
        ({}, ON_GPU, False, "sees a GPU", "fbgemm-gpu==1.8.0"),
        ({"fbgemm-gpu-cpu": "1.4.0"}, ON_CPU, False, "1.4.0 does not go with", "fbgemm-gpu-cpu==1.8.0"),
        ({"torch": "2.14.1"}, ON_CPU, False, "2.14.1 is installed", "torch==2.13.0"),
        ({}, ON_CPU | LOOKUP, False, "does not load: the cause", "tensordict"),
        ({"duckdb": None}, ON_CPU, False, "not installed: duckdb", "make setup"),
    ],
)
def test_each_finding_names_its_fix(install, monkeypatch, changes, passed, ok, detail, fix):
    install(changes)
    monkeypatch.setattr(doctor, "_run_probe", lambda stages: doctor._Probe(passed, "the cause"))
    diagnosis = doctor.diagnose()
    finding = next(check for check in diagnosis.checks if check.status != "ok")
    assert diagnosis.ok == ok
    assert detail in finding.detail and fix in finding.fix


def test_the_pins_agree_everywhere():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras, constraints = project["optional-dependencies"], (ROOT / "constraints.txt").read_text()
    assert f"torch=={doctor.TORCH}" in set(project["dependencies"]) & set(constraints.split())
    assert f"torchrec=={doctor.TORCHREC}" in set(extras["gpu"]) & set(constraints.split())
    assert f"fbgemm-gpu=={doctor.FBGEMM}" in extras["gpu"]
    assert f"fbgemm-gpu-cpu=={doctor.FBGEMM}" in extras["cpu"]
    assert "://" not in constraints and "+" not in constraints
