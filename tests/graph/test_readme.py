"""The README's code. The `finished` fixture runs its `init` and `run`, and `test_dagster.py` its `ui`."""

import subprocess
from pathlib import Path

import pandas as pd
import requests

from rec_pipeline import Recommender
from tests import readme
from tests.command import BIN, command, serving, sets, wait_for


def test_it_shows_no_command_that_no_test_runs():
    assert {" ".join(words[:2]) for words in readme.commands()} == {
        *("make demo", "make test", "source .venv/bin/activate"),
        *(f"rec-pipeline {name}" for name in ("init", "run", "ui", "serve")),
    }


def test_make_demo(tmp_path):
    recipe = subprocess.check_output(["make", "--dry-run", "--silent", "demo"], cwd=readme.ROOT, text=True)
    program, *arguments = recipe.splitlines()[-1].split()
    shown = command(
        *arguments, *sets("compute.ranks=1", "train.epochs=4", "train.refit_epochs=0"), cwd=tmp_path
    )
    assert program == ".venv/bin/rec-pipeline"
    assert all(words in shown.stdout for words in ("synthetic", "Promoted", "For shopper-0001"))


def test_serve_and_python_give_the_same_list(finished):
    events, user = pd.concat(map(pd.read_csv, sorted(Path(finished.events).iterdir()))), "shopper-0007"
    lists = Recommender.load(finished.result["bundle"]).recommend(events)
    with serving([BIN / "rec-pipeline", *readme.arguments("serve")], finished.folder) as url:
        answer = wait_for(lambda: requests.get(f"{url}/users/{user}/recommendations", timeout=60), 60).json()
    listed = lists.query("user_id == @user")["item_id"].tolist()
    assert [item["item_id"] for item in answer["items"]] == listed
