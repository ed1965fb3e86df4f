import os
import signal
from pathlib import Path

import httpx
import psutil
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from rec_pipeline.data.sequences import end_of
from rec_pipeline.lifecycle.promotion import roll_back
from rec_pipeline.serving.api import create_app
from rec_pipeline.tasks.registry import load_champion, open_pipeline
from tests.command import BIN, command, free_port, serving, sets, wait_for
from tests.nights import DATES

USERS = "/users/{user_id}/recommendations"


def figure(answer, name):
    """The values of a metric, by their labels."""
    families = text_string_to_metric_families(answer.raise_for_status().text)
    samples = (one for family in families for one in family.samples if one.name == f"rec_pipeline_{name}")
    return {" ".join(value for _, value in sorted(one.labels.items())): one.value for one in samples}


def test_requests_and_the_champion_are_reported(lab, nights, nights_store):
    project = lab.project(nights_store, "serve.poll_seconds=0.02", "serve.max_request_size=100B")
    with TestClient(create_app(load_champion(project), project.serve)) as client:
        for path in (
            "/users/a/recommendations",
            "/users/b/recommendations",
            "/users/c/recommendations?k=0",
            "/d",
        ):
            client.get(path)
        client.post("/recommendations", json={"history": ["e" * 100]})
        answer = client.get("/metrics")
        counts = figure(answer, "requests_total")
        assert (counts[f"{USERS} 200"], counts[f"{USERS} 422"], counts["other 404"]) == (2, 1, 1)
        assert sum(counts.values()) == 5 and any(labels.endswith("413") for labels in counts)
        assert figure(answer, "request_seconds_count")[USERS] == 3
        assert figure(answer, "champion_timestamp_seconds") == {"": end_of(DATES[2]) / 10**6}

        roll_back(open_pipeline(project, nights_store, lab.pool))
        workers = {nights[2].bundle.version: 0, nights[1].bundle.version: 1}
        wait_for(lambda: figure(client.get("/metrics"), "workers") == workers, 60)
        Path(nights_store.uri, "promotions/00000099.json").write_text("{")
        wait_for(lambda: figure(client.get("/metrics"), "outdated") == {"": 1}, 60)


@pytest.mark.slow
def test_workers_share_their_histories_and_their_totals(lab, nights, nights_store, tmp_path):
    """Also across a change of champion and the death of a worker. They end with a killed supervisor."""
    arguments = ["serve", "--store", nights_store.uri, "--workers", "2", *sets("serve.poll_seconds=0.1")]
    with serving([BIN / "rec-pipeline", *arguments], tmp_path, os.environ | {"TMPDIR": str(tmp_path)}) as url:

        def reported(name):
            return figure(httpx.get(f"{url}/metrics", timeout=120), name)

        def workers():
            return [one for one in psutil.Process().children(recursive=True) if mapped(one)]

        def mapped(process):
            maps = process.memory_maps() if process.cwd() == str(tmp_path) else []
            return {one.path for one in maps if one.path.endswith("/items.npy")}

        wait_for(lambda: reported("workers") == {nights[2].bundle.version: 2}, 120)
        first, second = workers()
        assert mapped(first) == mapped(second)
        for _ in range(40):
            assert httpx.get(f"{url}/users/shopper-0002/recommendations").json()["personalized"]
        # A worker counts a request after it has answered.
        wait_for(lambda: reported("requests_total")[f"{USERS} 200"] == 40, 60)
        first.kill()
        wait_for(lambda: not first.is_running(), 60)
        roll_back(open_pipeline(lab.project(nights_store), nights_store, lab.pool))
        wait_for(
            lambda: reported("workers") == {nights[2].bundle.version: 0, nights[1].bundle.version: 2}, 120
        )
        assert reported("requests_total")[f"{USERS} 200"] == 40
        assert len(list(tmp_path.glob(".rec-pipeline-*/histories/*"))) == 1

        running = workers()
        second.parent().send_signal(signal.SIGKILL)
        wait_for(lambda: all(not one.is_running() or one.status() == "zombie" for one in running), 60)
        assert not list(tmp_path.glob(".rec-pipeline-*"))


@pytest.mark.slow
def test_what_stops_workers_from_starting_is_said_once(nights):
    rule = sets("recommend.block_items=missing.txt")
    done = command(
        "serve", "--store", nights[0].store.uri, "--workers", 2, "--port", free_port(), *rule, status=2
    )
    assert done.stderr.count("missing.txt") == 1
