"""rec-pipeline among a user's own Dagster definitions."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from datetime import UTC, date, datetime
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
import yaml

from rec_pipeline.config.loading import parse_override
from rec_pipeline.data.synthetic_shop import FIRST_DAY, LAST_DAY
from rec_pipeline.errors import InputError
from rec_pipeline.storage.current import current_lists
from rec_pipeline_assets import Lists, build_definitions, upstream
from tests.command import BIN, invoke, pooled_ranks
from tests.lab import TINY
from tests.nights import DATES, NIGHTLY, REJECTED
from tests.readme import ROOT


def project_file(folder, lab, store, *overrides):
    settings = {"store": store, "data": {"events": lab.events, "items": lab.items}}

    def merge(lower, upper):
        for key, value in upper.items():
            lower[key] = merge(lower.get(key, {}), value) if isinstance(value, dict) else value
        return lower

    for override in (*TINY, *NIGHTLY, *overrides):
        merge(settings, parse_override(override))
    (file := folder / f"{Path(store).name}.yaml").write_text(yaml.safe_dump(settings))
    return file


@dg.asset(required_resource_keys={"project", "store"})
def orders(context):
    return [context.resources.project, context.resources.store]


@dg.asset
def broken():
    raise ValueError("Theirs.")


def with_theirs(*ours, assets=()):
    """They use the names that our own code location has."""
    theirs = dg.Definitions(
        assets=[orders, broken, *assets],
        jobs=[dg.define_asset_job("ingest", [orders]), dg.define_asset_job("pipeline", [broken])],
        resources={"io_manager": dg.InMemoryIOManager(), "project": "a", "store": "b"},
        executor=dg.multiprocess_executor,
    )
    merged = dg.Definitions.merge(theirs, *ours)
    dg.Definitions.validate_loadable(merged)
    return merged


def test_two_instances_take_nothing_of_theirs_and_select_only_their_own(lab, tmp_path):
    one, other = (project_file(tmp_path, lab, str(tmp_path / name)) for name in ("one", "other"))
    merged = with_theirs(
        build_definitions(one, upstream=[orders]), build_definitions(other, "eu/my-shop", "orders")
    )
    selected = {
        job: {key.to_user_string() for key in merged.resolve_job_def(job).asset_layer.executable_asset_keys}
        for job in ("rec_pipeline", "eu_my_shop_rec_pipeline", "eu_my_shop_rec_ingest")
    }
    assert len(selected["rec_pipeline"]) == 13 and not selected["rec_pipeline"] & {"orders", "broken"}
    assert selected["eu_my_shop_rec_pipeline"] == {f"eu/my-shop/{key}" for key in selected["rec_pipeline"]}
    assert selected["eu_my_shop_rec_ingest"] == {"eu/my-shop/events"}

    logs = [dg.AssetKey(["eu", "my-shop", "events"]), orders.key]
    result = merged.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=logs)
    assert [event.asset_key for event in result.get_asset_materialization_events()] == logs[::-1]
    assert result.output_for_node("orders") == ["a", "b"]
    assert (tmp_path / "other/events").exists() and not (tmp_path / "one").exists()


def test_a_run_with_only_overrides_keeps_the_project_and_only_our_failures_alert(lab, tmp_path, webhook):
    file = project_file(tmp_path, lab, str(tmp_path / "store"), f"automation.webhook={webhook.url}")
    merged, instance = with_theirs(build_definitions(file, "shop")), dg.DagsterInstance.ephemeral()

    def run(job, **config):
        resources = {"shop_rec_project": {"config": config}} if config else {}
        job = merged.resolve_job_def(job)
        return job.execute_in_process({"resources": resources}, instance, raise_on_error=False)

    assert run("shop_rec_ingest", overrides=[f"store={tmp_path}/moved"]).success
    assert (tmp_path / "moved/events").exists()
    for failed in (run("pipeline"), run("shop_rec_ingest", file=None, overrides=[f"store={tmp_path}/other"])):
        event = failed.get_run_failure_event()
        context = dg.build_run_status_sensor_context("any", event, instance, failed.dagster_run)
        merged.resolve_sensor_def("shop_rec_failed_runs")(context.for_run_failure())
    [told] = webhook.received
    assert "No event log is named" in told["text"]
    assert not Path(instance.root_directory, "alive").exists()


def test_ingestion_waits_while_another_run_writes_upstream(lab, tmp_path, monkeypatch):
    """Our job starts in the middle of their asset, which ends as soon as ours has paused."""
    instance, events = dg.DagsterInstance.ephemeral(), tmp_path / "events"
    file = project_file(tmp_path, lab, str(tmp_path / "store"), f"data.events={events}")

    @dg.asset
    def export(context):
        def finish(_):
            shutil.copytree(lab.events, events)
            context.log_event(dg.AssetMaterialization("export"))

        monkeypatch.setattr(upstream, "sleep", finish)
        instance.report_runless_asset_event(dg.AssetMaterialization("export"))  # As by another writer.
        job = with_theirs(build_definitions(file, "shop", [export]), assets=[export])
        return job.resolve_job_def("shop_rec_ingest").execute_in_process(instance=instance).success

    assert dg.materialize_to_memory([export], instance=instance).output_for_node("export") is True


def test_the_dates_end_with_a_log_that_ended_long_ago(lab, tmp_path):
    def dates(*overrides):
        definitions = build_definitions(project_file(tmp_path, lab, store.uri, *overrides))
        keys = definitions.resolve_job_def("rec_pipeline").partitions_def.get_partition_keys()
        return date.fromisoformat(keys[0]), date.fromisoformat(keys[-1])

    store = lab.new_store()
    assert dates() == (FIRST_DAY, LAST_DAY)
    assert dates("automation.watch=true") == (FIRST_DAY, datetime.now(UTC).date())


def test_a_rejected_date_makes_every_asset_and_hands_on_the_champions_lists(
    lab, nights, nights_store, tmp_path
):
    ours = build_definitions(project_file(tmp_path, lab, nights_store.uri, *REJECTED), "shop")
    dates, instance = ours.resolve_job_def("shop_rec_pipeline").partitions_def, dg.DagsterInstance.ephemeral()
    lists = {"lists": dg.AssetIn(["shop", "recommendations"])}

    @dg.asset(ins=lists)
    def mail(lists: Lists):
        return lists

    @dg.asset(ins=lists, partitions_def=dates)
    def archive(lists: Lists):
        return lists

    merged = with_theirs(ours, assets=[mail, archive])
    keys, champion = (
        [*(one.key for one in ours.assets), mail.key, archive.key],
        dg.AssetKey(["shop", "champion"]),
    )
    job = merged.resolve_implicit_global_asset_job_def()
    with pooled_ranks():
        result = job.execute_in_process(instance=instance, partition_key=str(LAST_DAY), asset_selection=keys)

    def shown():
        context = dg.build_sensor_context(instance, definitions=merged)
        for event in merged.resolve_sensor_def("shop_rec_served").evaluate_tick(context).asset_events:
            instance.report_runless_asset_event(event)
        records = instance.fetch_materializations(champion, 9).records
        return len(records), {
            name: one.value for name, one in records[0].asset_materialization.metadata.items()
        }

    assert {event.asset_key for event in result.get_asset_materialization_events()} == set(keys)
    got = result.output_for_node("mail")
    assert got == result.output_for_node("archive") and got.served and got.as_of == LAST_DAY
    assert got.bundle.endswith(nights[2].bundle.version)
    assert (rows := got.read()).equals(pd.read_parquet(current_lists(nights_store)))
    with pytest.raises(InputError, match="no 'buy_again' lists"):
        got.read("buy_again")
    count, page = shown()
    assert count == 1 and page["promoted"] is False and nights[2].bundle.version in page["served"]
    assert "Turned away, and not promoted" in page["open the report"]

    invoke("rollback", "--store", nights_store.uri)
    count, page = shown()
    assert count == 2 and f"{DATES[1]}, after a rollback" in page["served"] and "open the report" in page
    loaded = merged.load_asset_value(
        ["shop", "recommendations"], instance=instance, partition_key=str(LAST_DAY)
    )
    assert not loaded.served and loaded.version == got.version and loaded.read().equals(rows)
    assert Lists.served_by(nights_store.uri).as_of == DATES[1]


@pytest.mark.slow
def test_the_example_runs_from_the_wheel_and_dg_scaffolds_a_third(tmp_path):
    """Its environment has the wheel and the example, and borrows this one's libraries."""
    project = shutil.copytree(ROOT / "examples/dagster_project", tmp_path / "project")
    venv.create(tmp_path / "env")
    [packages], python = tmp_path.glob("env/lib/*/site-packages"), tmp_path / "env/bin/python"
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    environment = os.environ | {"PYTHONPATH": "", "DAGSTER_HOME": str(tmp_path), "COLUMNS": "200"}
    environment |= {"PATH": f"{python.parent}:{os.environ['PATH']}", "VIRTUAL_ENV": str(tmp_path / "env")}

    def run(*command, cwd=project):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=560)
        assert done.returncode == 0, (done.stdout + done.stderr)[-5000:]
        return done.stdout

    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}", cwd=ROOT)
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile")
    run(python, "-m", "pip", "install", *offline, *tmp_path.glob("*.whl"), "--editable", project)
    assert run(python, "-c", "import rec_pipeline; print(rec_pipeline.__file__)").startswith(str(packages))

    component = "rec_pipeline_assets.RecPipelineComponent"
    assert component in run(python, BIN / "dg", "list", "components", "--json")
    run(python, BIN / "dg", "scaffold", "defs", component, "books", "--upstream", "warehouse/orders")
    scaffolded = yaml.safe_load((project / "src/my_shop/defs/books/defs.yaml").read_text())["attributes"]
    assert scaffolded == {"file": "pipeline.yaml", "key_prefix": "books", "upstream": ["warehouse/orders"]}

    run(python, BIN / "dg", "launch", "--assets", "+key:newsletter", "--partition", str(LAST_DAY))
    for shop, own in pd.read_pickle(project / "data/values/newsletter").groupby("shop"):
        lists = pd.read_parquet(project / "data" / shop / "store/current/recommendations.parquet")
        assert own["item_id"].tolist() == lists.query("rank <= 3")["item_id"].tolist()
        assert own["user_id"].nunique() == 500
    assert (
        "replenishment" in next(project.glob("data/groceries/store/evaluation/*/manifest.json")).read_text()
    )
