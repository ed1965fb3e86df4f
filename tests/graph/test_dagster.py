"""Dagster's own interfaces: its command, and its UI in a headless browser."""

import os
import subprocess
from pathlib import Path

import dagster as dg
import psutil
import pytest
from playwright.sync_api import expect

from rec_pipeline.storage.artifact import Artifact
from rec_pipeline_resources.instance import dagster_home, open_instance
from tests import readme
from tests.command import BIN, serving, wait_for

ASSETS = [
    "events",
    "item_features",
    "dataset",
    "checkpoint",
    "item_embeddings",
    "sources",
    "blend",
    "evaluation",
    "champion",
    "refit",
    "bundle",
    "recommendations",
    "outcomes",
]
LINEAGE = {"sources": ["dataset"], "blend": ["sources", "item_embeddings"], "evaluation": ["blend"]}


def runs(finished):
    with open_instance(str(finished.store)) as instance:
        return instance.get_runs()


def test_every_artifacts_version_is_its_assets_data_version(finished):
    first = runs(finished)[-1]
    with open_instance(str(finished.store)) as instance:
        entries = instance.all_logs(first.run_id)
    made = {one.asset_key.path[0]: one for entry in entries if (one := entry.asset_materialization)}
    assert first.status == dg.DagsterRunStatus.SUCCESS
    assert sorted(made) == sorted(ASSETS)
    artifacts = {name: Artifact.open(one.metadata["uri"].value) for name, one in made.items()}
    for name, one in made.items():
        assert one.tags["dagster/data_version"] == artifacts[name].version
    for name, parents in LINEAGE.items():
        for parent in parents:
            assert artifacts[name].inputs[parent] == artifacts[parent].version
            assert f"dagster/input_data_version/{parent}" in made[name].tags
    assert (
        sum("validation ndcg@10" in entry.user_message for entry in entries) == 8 + 1
    )  # Each epoch, and the catch-up.


def test_dagster_asset_materialize(finished):
    before = len(runs(finished))
    selection = [
        "--select",
        "checkpoint,item_embeddings,sources,blend",
        "--partition",
        finished.result["as_of"],
    ]
    subprocess.run(
        [BIN / "dagster", "asset", "materialize", "-m", "rec_pipeline_assets.definitions", *selection],
        cwd=finished.folder,
        env=os.environ | {"DAGSTER_HOME": str(dagster_home(str(finished.store)))},
        check=True,
        timeout=120,
    )
    assert [run.is_success for run in runs(finished)] == [True] * (before + 1)
    with open_instance(str(finished.store)) as instance:
        for name in ("sources", "blend"):
            latest = instance.get_latest_materialization_event(dg.AssetKey(name))
            assert latest.asset_materialization.metadata["reused"].value is True


def test_the_ui_shows_the_commands_run_and_materializes(finished, page, tmp_path):
    """Started from another folder with only the store, so the settings come from the last run."""
    before = runs(finished)
    with serving([BIN / "rec-pipeline", *readme.arguments("ui"), "--store", finished.store], tmp_path) as url:
        page.goto(f"{url}/runs")
        expect(page.get_by_text(before[-1].run_id[:8]).first).to_be_visible()

        page.goto(f"{url}/assets/checkpoint")
        expect(page.get_by_text("The weights that validated best").first).to_be_visible()
        expect(page.get_by_text(finished.result["checkpoint"]["version"]).first).to_be_visible()
        page.get_by_text("[Show Markdown]").first.click()
        curves = page.get_by_alt_text("Loss and validation curves")
        expect(curves).to_be_visible()
        assert curves.evaluate("picture => picture.naturalWidth") > 0

        page.goto(f"{url}/assets/champion")
        with page.expect_popup() as opened:
            page.get_by_role("link", name="/reports/").click()
        expect(opened.value.get_by_role("heading", name="Passed the gate and promoted")).to_be_visible()
        assert page.request.get(f"{url}/reports/0").status == 404

        page.goto(f"{url}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_role("dialog").get_by_text("Latest").click()
        page.get_by_role("button", name="Launch 1 run").click()
        launched = wait_for(
            lambda: (now := runs(finished))[0].is_finished and now[len(before) :] and now[0], 150
        )
        assert launched.is_success


@pytest.mark.slow
def test_sigterm_ends_a_ui_that_a_script_started_in_the_background(finished, tmp_path):
    like_a_job = ["sh", "-c", 'trap "" INT; echo $$ > pid; exec "$@"', "sh"]
    with serving([*like_a_job, BIN / "rec-pipeline", "ui", "--store", finished.store], tmp_path):
        ui = psutil.Process(int((tmp_path / "pid").read_text()))
        ui.terminate()
        assert wait_for(lambda: ui.status() == psutil.STATUS_ZOMBIE, 60)


def test_dagster_dev_loads_the_workspace(finished, page):
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(str(finished.store))),
        "REC_PIPELINE_FILE": str(finished.folder / "pipeline.yaml"),
    }
    with serving([BIN / "dagster", "dev"], Path(__file__).parents[2], environment) as url:
        page.goto(f"{url}/assets")
        for asset in ASSETS:
            expect(page.get_by_text(asset, exact=True).first).to_be_visible()
