"""Dagster's instance on a real PostgreSQL, as the deployment runs it."""

import os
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

from rec_pipeline.errors import InputError
from rec_pipeline_assets.automation import INGEST_JOB
from rec_pipeline_resources.instance import POSTGRES_VARIABLE, open_instance
from tests.cluster.control_plane import DEPLOYMENT
from tests.cluster.hosts import free_port, running
from tests.command import BIN, serving, sets, wait_for
from tests.lab import TINY

pytestmark = pytest.mark.cluster

PASSWORD = "not-to-be-shown"
LAUNCH = """
mutation {
  launchRun(executionParams: {selector: {
    repositoryLocationName: "assets.definitions", repositoryName: "__repository__", jobName: "%s"
  }}) { ... on LaunchRunSuccess { run { runId } } }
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


def test_the_deployments_command_runs_a_job_and_keeps_it_in_postgresql(server, lab, tmp_path, monkeypatch):
    *_, deployment = yaml.safe_load_all(DEPLOYMENT.read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    program, *arguments = (word.replace("/project", str(tmp_path)) for word in container["command"])
    home, url = (variable["name"] for variable in container["env"])
    monkeypatch.setenv(home, str(tmp_path / "home"))
    monkeypatch.setenv(url, server)
    (tmp_path / "pipeline.yaml").write_text(yaml.safe_dump({"data": {"events": lab.events}}))

    with serving([BIN / program, *arguments, *sets(*TINY)], tmp_path, dict(os.environ)) as address:
        answer = requests.post(f"{address}/graphql", json={"query": LAUNCH % INGEST_JOB}, timeout=120).json()
        run = answer["data"]["launchRun"]["run"]["runId"]
        # The daemon takes it from the queue.
        status = f"select status from runs where run_id = '{run}' and status in ('SUCCESS', 'FAILURE')"
        assert wait_for(lambda: time.sleep(0.5) or ask(server, status), 120) == [("SUCCESS",)]

    assert ask(server, "select asset_key from asset_keys where last_run_id is not null") == [('["events"]',)]
    assert not list((tmp_path / "home").rglob("*.db"))
    assert PASSWORD not in (tmp_path / "home" / "dagster.yaml").read_text()
    with open_instance("store") as instance:  # As the command line does.
        assert instance.get_run_by_id(run).status == dg.DagsterRunStatus.SUCCESS
        assert instance.run_monitoring_enabled and not instance.telemetry_enabled

    monkeypatch.delenv(url)
    with pytest.raises(InputError, match=POSTGRES_VARIABLE):
        open_instance("store")


def test_a_wrong_password_is_explained_and_not_shown(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv(POSTGRES_VARIABLE, server.replace(PASSWORD, f"{PASSWORD}-either"))
    with pytest.raises(InputError, match="password authentication failed") as failure:
        open_instance("store")
    assert PASSWORD not in str(failure.value)
