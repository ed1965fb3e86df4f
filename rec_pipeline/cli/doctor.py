"""What is installed, whether it works, and the fix where it does not."""

import json
import platform
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rec_pipeline.config.gpus import fbgemm_obstacle, find_gpus

TORCH, TORCHREC, FBGEMM = "2.13.0", "1.8.0", "1.8.0"
"""Releases that were built against each other, as pinned in pyproject.toml."""

PROBE_SECONDS = 180

_CUDA_BUILD, _CPU_BUILD = "fbgemm-gpu", "fbgemm-gpu-cpu"
_REQUIRED = (
    "dagster",
    "dagster-webserver",
    "duckdb",
    "gcsfs",
    "lightgbm",
    "lightning-fabric",
    "pandas",
    "pyarrow",
    "scipy",
)
_PACKAGES = ("rec-pipeline", "torch", "torchrec", _CUDA_BUILD, _CPU_BUILD, "deepspeed", *_REQUIRED)


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "failed"]
    """A note is about something that works, but could do more."""
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    python: str
    packages: dict[str, str | None]
    """Versions; `None` for what is not installed."""
    checks: list[Check]

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}


@dataclass(frozen=True)
class _Probe:
    passed: dict[str, dict[str, Any]]
    """The facts of each stage that finished."""
    failure: str
    """Why the next stage failed."""


def diagnose() -> Diagnosis:
    packages = {name: _version(name) for name in _PACKAGES}
    stages = ["torch"]
    if packages[_CUDA_BUILD] or packages[_CPU_BUILD]:
        stages += ["fbgemm", "torchrec"] if packages["torchrec"] else ["fbgemm"]
    probe = _run_probe(stages)
    checks = [_check_libraries(packages), _check_torch(packages, probe)]
    if "torch" in probe.passed:
        checks.append(_check_sharded_tables(packages, probe))
    return Diagnosis(platform.python_version(), packages, checks)


def print_diagnosis(diagnosis: Diagnosis, console: Console) -> None:
    versions = Table(box=None, show_header=False, pad_edge=False)
    for name, version in {"Python": diagnosis.python, **diagnosis.packages}.items():
        versions.add_row(name, version or Text("not installed", "dim"))
    console.print(versions, "")
    for check in diagnosis.checks:
        colour = {"ok": "green", "note": "yellow", "failed": "red"}[check.status]
        line = Text.assemble((f"{check.status:<7}", colour), (f"{check.name}: ", "bold"), check.detail)
        if check.fix:
            line.append(f"\n{'':<7}{check.fix}")
        console.print(line, soft_wrap=True)  # Line breaks of ours would spoil a copied command.


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _run_probe(stages: list[str]) -> _Probe:
    # -P keeps the probe's neighbours from hiding modules of the same name.
    command = [sys.executable, "-P", str(Path(__file__).with_name("stack_probe.py")), *stages]
    try:
        run = subprocess.run(command, capture_output=True, timeout=PROBE_SECONDS)
    except subprocess.TimeoutExpired as expired:
        output, failure = expired.stdout or b"", f"no answer within {PROBE_SECONDS} s"
    else:
        output, failure = run.stdout, _cause(run.returncode, run.stderr.decode(errors="replace"))
    lines = [json.loads(line) for line in output.splitlines() if line.startswith(b'{"stage"')]
    return _Probe({line["stage"]: line for line in lines}, failure)


def _cause(status: int, log: str) -> str:
    # The dynamic loader's message says more than the errors that follow from it.
    if loader := re.search(r"undefined symbol: \S+|[^\s/]+: cannot open shared object file", log):
        return loader[0]
    if status < 0:
        return f"it crashed ({signal.strsignal(-status)})"
    return log.strip().rpartition("\n")[2] or f"it exited with status {status}"


def _check_libraries(packages: dict[str, str | None]) -> Check:
    if missing := [name for name in _REQUIRED if not packages[name]]:
        fix = "Run `make setup` in a checkout, or install rec-pipeline again with its dependencies."
        return Check("libraries", "failed", f"not installed: {', '.join(missing)}", fix)
    return Check("libraries", "ok", "all are installed")


def _check_torch(packages: dict[str, str | None], probe: _Probe) -> Check:
    install = f"pip install --force-reinstall torch=={TORCH}"
    if not (facts := probe.passed.get("torch")):
        return Check("torch", "failed", f"it does not work: {probe.failure}", install)
    if _release(packages["torch"]) != TORCH:
        return Check("torch", "failed", f"{packages['torch']} is installed, and {TORCH} is needed", install)
    if obstacle := find_gpus().obstacle:
        return Check("torch", "note", "trains on the CPU, although there is a GPU", f"{obstacle}.")
    if facts["gpus"]:
        return Check("torch", "ok", f"trains with CUDA {facts['cuda']} on {', '.join(facts['gpus'])}")
    if not shutil.which("nvidia-smi"):
        return Check("torch", "ok", "trains on the CPU")
    if facts["cuda"]:
        fix = f"Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` shows CUDA {facts['cuda']} or later."
    else:
        fix = "For the CUDA build, run `make setup STACK=gpu` in a checkout."
    return Check("torch", "note", "trains on the CPU, although NVIDIA's driver is installed", fix)


def _check_sharded_tables(packages: dict[str, str | None], probe: _Probe) -> Check:
    name = "sharded tables"
    wanted = _CUDA_BUILD if probe.passed["torch"]["gpus"] else _CPU_BUILD
    builds = [build for build in (_CUDA_BUILD, _CPU_BUILD) if packages[build]]
    fix = _install_command(wanted, replacing=builds)
    if not builds and not packages["torchrec"]:
        return Check(name, "note", "TorchRec is not installed, so tables are local. To shard them, run", fix)
    if problem := _mismatch(packages, builds, wanted, works="fbgemm" in probe.passed):
        return Check(name, "failed", problem, fix)
    if obstacle := fbgemm_obstacle():
        other_build = (
            f"Take torch {TORCH} and fbgemm-gpu {FBGEMM} from PyTorch's own index for one CUDA release, "
            "whose builds cover more GPUs. Until then, tables are local."
        )
        return Check(name, "failed", obstacle, other_build if builds == [_CUDA_BUILD] else fix)
    if "fbgemm" not in probe.passed:
        return Check(name, "failed", f"the fbgemm lookup failed: {probe.failure}", fix)
    lookup = f"an fbgemm lookup on {probe.passed['fbgemm']['device']} gave the right sum"
    if not packages["torchrec"]:
        return Check(
            name, "note", f"{lookup}, but without TorchRec tables are local. To shard them, run", fix
        )
    if "torchrec" not in probe.passed:
        return Check(name, "failed", f"TorchRec does not load: {probe.failure}", fix)
    return Check(name, "ok", f"TorchRec loads, and {lookup}")


def _mismatch(packages: dict[str, str | None], builds: list[str], wanted: str, works: bool) -> str | None:
    """A problem that the installed versions alone reveal, if any."""
    if not builds:
        return "TorchRec is installed without fbgemm"
    if len(builds) > 1:
        return f"{_CUDA_BUILD} and {_CPU_BUILD} are both installed, and overwrite each other's files"
    for package, needed in ((builds[0], FBGEMM), ("torchrec", TORCHREC)):
        if packages[package] and _release(packages[package]) != needed:
            return f"{package} {packages[package]} does not go with torch {TORCH}, which needs {needed}"
    if builds != [wanted] and not works:
        return f"{builds[0]} is installed, but torch sees {'a' if wanted == _CUDA_BUILD else 'no'} GPU"
    return None


def _install_command(build: str, replacing: list[str]) -> str:
    steps = [f"pip uninstall -y {' '.join(replacing)}"] if replacing else []
    pinned = f"pip install torch=={TORCH} {build}=={FBGEMM}"
    if build == _CUDA_BUILD:
        steps.append(f"{pinned} torchrec=={TORCHREC}")
    else:
        steps.append(f"{pinned} pyre-extensions tensordict torchmetrics==1.0.3 tqdm")
        steps.append(f"pip install --no-deps torchrec=={TORCHREC}")
    return " && ".join(steps)


def _release(version: str | None) -> str:
    """Strips the local part of a version: `2.13.0+cpu` gives `2.13.0`."""
    return (version or "").partition("+")[0]
