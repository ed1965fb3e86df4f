"""What can be checked of the Dockerfile without building it."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import dockerfile

ROOT = Path(__file__).parents[1]
STEPS = dockerfile.parse_file(str(ROOT / "Dockerfile"))
SCRIPTS = [step.value[0] for step in STEPS if step.cmd.upper() == "RUN"]


def test_its_scripts_parse_and_ask_for_extras_that_exist():
    for script in SCRIPTS:
        subprocess.run(["sh", "-n", "-c", script], check=True)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    [wanted] = re.findall(r"\.\[(.+?)\]", "\n".join(SCRIPTS))
    assert set(wanted.replace("$STACK", "cpu,gpu").split(",")) <= extras.keys()


def test_what_it_copies_makes_a_whole_wheel(tmp_path):
    sources = [name for step in STEPS if step.cmd.upper() == "COPY" for name in step.value[:-1]]
    assert {f"!{name}" for name in sources} <= set((ROOT / ".dockerignore").read_text().split())
    for name in sources:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "--target=wheel"], cwd=tmp_path, check=True)
    [wheel] = (tmp_path / "dist").iterdir()
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {
        "rec_pipeline/launch/cluster/batch.sh",
        "rec_pipeline_resources/dagster.yaml",
        "rec_pipeline_assets/workspace.yaml",
    } <= names
    assert all(name.startswith("rec_pipeline") for name in names)
