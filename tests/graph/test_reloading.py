"""What the code location of a running `ui` reads when it is loaded again."""

import os
from datetime import date

import pytest
import yaml

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.ui import open_ui
from rec_pipeline_resources.instance import open_instance
from rec_pipeline_resources.project import ProjectResource


@pytest.fixture
def start_ui(monkeypatch, tmp_path_factory):
    """Leaves this process in another folder, with the variables that `dagster dev` would get."""

    def start(**options):
        started = {}
        monkeypatch.setattr(os, "execve", lambda _, command, environment: started.update(environment))
        open_ui(Source.of(**options), 0)
        for name in ("FILE", "PRESET", "SET"):
            monkeypatch.setenv(f"REC_PIPELINE_{name}", started[f"REC_PIPELINE_{name}"])
        monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))

    return start


def test_edits_of_the_file_count_and_options_still_win(start_ui, tmp_path, monkeypatch):
    def write(age):
        models = {"one": {}, "two": {"data": {"events": f"{age}-own"}}}
        data = {"events": f"{age}-log", "items": f"{age}-items"}
        settings = {"store": f"{age}-store", "data": data, "models": models}
        (tmp_path / "pipeline.yaml").write_text(yaml.safe_dump(settings))

    write("old")
    (tmp_path / "shell" / "encoder").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "shell")
    overrides = ["models.two={data: {items: 'é, 2.csv'}, train: {epochs: 3}}", "features.encoder=encoder"]
    start_ui(file="../pipeline.yaml", items="given.csv", overrides=overrides)
    write("new")

    one, two = ProjectResource.from_environment().models().values()
    assert (one.data.events, two.data.events) == (f"{tmp_path}/new-log", f"{tmp_path}/new-own")
    assert one.store == f"{tmp_path}/new-store/models/one"
    assert (one.data.items, two.data.items) == (f"{tmp_path}/shell/given.csv", f"{tmp_path}/shell/é, 2.csv")
    assert (one.features.encoder, two.train.epochs) == (f"{tmp_path}/shell/encoder", 3)


def test_without_a_file_the_default_store_stays_where_the_command_was_given(start_ui, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start_ui(events="log")
    project = ProjectResource.from_environment().shared()
    assert (project.store, project.data.events) == (f"{tmp_path}/store", f"{tmp_path}/log")


def test_the_pool_has_its_limit_before_the_first_run_and_keeps_one_that_was_set(start_ui, tmp_path):
    for limit in (1, 3):
        start_ui(events="log", store=str(tmp_path))
        with open_instance(str(tmp_path)) as instance:
            assert [(one.name, one.limit) for one in instance.event_log_storage.get_pool_limits()] == [
                ("training", limit)
            ]
            instance.event_log_storage.set_concurrency_slots("training", 3)


def test_a_store_alone_leads_to_the_file_of_its_last_run_as_it_is_now(finished, start_ui):
    file = finished.folder / "pipeline.yaml"
    original = file.read_text()
    edited = yaml.safe_load(original)
    edited["data"] |= {"events": "moved", "items": None, "first_date": "2020-02-02"}
    start_ui(store=str(finished.store))
    try:
        file.write_text(yaml.safe_dump(edited))
        data = ProjectResource.from_environment().shared().data
    finally:
        file.write_text(original)
    assert (data.events, data.items, data.first_date) == (f"{finished.folder}/moved", None, date(2020, 2, 2))
