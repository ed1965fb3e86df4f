"""Dagster's instance on a real PostgreSQL: as the deployment runs it, and as the commands do."""

import json
import signal
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from shutil import chown

import dagster as dg
import psycopg2
import pytest
import requests
import yaml

from rec_pipeline.data.synthetic_shop import write_shop
from rec_pipeline.errors import InputError
from rec_pipeline_resources.instance import POSTGRES_VARIABLE, open_instance
from tests.cluster.chart import USER, Chart
from tests.cluster.hosts import free_port, running
from tests.command import wait_for

pytestmark = pytest.mark.cluster

PASSWORD = "not-to-be-shown"
LAUNCH = """
mutation ($day: String!) {
  launchRun(executionParams: {
    selector: {repositoryLocationName: "rec-pipeline", repositoryName: "__repository__", jobName: "pipeline"}
    executionMetadata: {tags: [{key: "dagster/partition", value: $day}]}
  }) { ... on LaunchRunSuccess { run { runId } } }
}
"""


def ask(url, query):
    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchall()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    url, logs = (
        f"postgresql://dagster:{PASSWORD}@127.0.0.1:{port}/postgres",
        tmp_path_factory.mktemp("postgres"),
    )
    with tempfile.TemporaryDirectory() as folder:
        chown(folder, "nobody")  # It refuses to run as root.
        Path(folder, "password").write_text(PASSWORD)
        as_nobody = {"user": "nobody", "cwd": folder, "env": {"LC_ALL": "C.UTF-8"}}
        create = [
            programs / "initdb",
            "--no-sync",
            "--auth=scram-sha-256",
            "--pwfile=password",
            "-U",
            "dagster",
        ]
        subprocess.run([*create, "data"], check=True, capture_output=True, **as_nobody)
        options = ["-F", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]

        def is_up():
            with suppress(psycopg2.OperationalError):
                return ask(url, "select 1")

        with running([programs / "postgres", *options], logs / "log", **as_nobody) as process:
            wait_for(is_up, 30)
            yield url
            process.send_signal(signal.SIGINT)  # Killed, it would leave its shared memory behind.
            process.wait(30)


@pytest.fixture
def chart():
    with tempfile.TemporaryDirectory() as folder:
        chart = Chart(Path(folder))
        events, _ = write_shop(str(chart.project), users=300, items=60)
        settings = {"store": f"{chart.scratch}/store", "data": {"events": events, "first_date": "2024-04-01"}}
        settings |= {"model": {"width": 16, "blocks": 1}, "train": {"epochs": 1}, "compute": {"threads": 1}}
        (chart.project / "pipeline.yaml").write_text(yaml.safe_dump(settings))
        yield chart


def test_the_charts_processes_train_one_run_at_a_time_without_root_or_a_home(server, chart, tmp_path):
    with chart.installed(server, tmp_path) as url:
        for day in ("2024-04-23", "2024-04-30"):
            query = {"query": LAUNCH, "variables": {"day": day}}
            assert requests.post(f"{url}/graphql", json=query, timeout=120).json()["data"]["launchRun"]["run"]
        ended = "select status, start_time, end_time from runs where end_time is not null order by id"
        first, second = wait_for(
            lambda: time.sleep(1) or (len(runs := ask(server, ended)) == 2 and runs), 500
        )
    assert (first[0], second[0]) == ("SUCCESS", "SUCCESS"), (tmp_path / "dagster.log").read_text()[-5000:]
    assert first[2] <= second[1]

    command = chart.unprivileged("rec-pipeline", "run", "-c", chart.project / "pipeline.yaml", "--json")
    done = subprocess.run(command, env=chart.environment, cwd=chart.home, capture_output=True, text=True)
    assert done.returncode == 0 and "keeps no history" in " ".join(done.stderr.split()), done.stderr
    assert json.loads(done.stdout)["checkpoint"]["reused"]
    assert (chart.scratch / "store/current/recommendations.parquet").stat().st_uid == USER
    assert [path.name for path in chart.home.iterdir()] == ["dagster.yaml"]


def test_the_commands_keep_their_history_in_postgresql(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv(POSTGRES_VARIABLE, server)
    with open_instance("store") as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization("mark"))
        assert instance.run_monitoring_enabled and not instance.telemetry_enabled
    assert ('["mark"]',) in ask(server, "select asset_key from asset_keys")
    assert not list(tmp_path.rglob("*.db")) and PASSWORD not in (tmp_path / "dagster.yaml").read_text()

    monkeypatch.delenv(POSTGRES_VARIABLE)
    with pytest.raises(InputError, match=POSTGRES_VARIABLE):
        open_instance("store")


def test_a_wrong_password_is_explained_and_not_shown(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv(POSTGRES_VARIABLE, server.replace(PASSWORD, f"{PASSWORD}-either"))
    with pytest.raises(InputError, match="password authentication failed") as failure:
        open_instance("store")
    assert PASSWORD not in str(failure.value)
