import re
from datetime import date
from pathlib import Path

import pytest

from rec_pipeline.cli.inspection import inspect_source
from rec_pipeline.cli.project_template import project_file
from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.loading import load_project, preset_names
from rec_pipeline.config.project import Project
from tests.data.logs import HEADER, write

SAMPLES = Path(__file__).parents[1] / "data" / "samples"


def written(project):
    return project_file(project, inspect_source(project.data), {})


def load(folder, text):
    return load_project(write(folder / "pipeline.yaml", text))


@pytest.mark.parametrize("name", ["spreadsheet.csv", "warehouse.jsonl", "typed_header.inter", "folder"])
def test_the_file_reads_the_same_events_with_and_without_its_comment_marks(tmp_path, name):
    data = DataSettings(events=str(SAMPLES / name))
    text = written(Project(data=data, store="gs://bucket/store"))
    for version in (text, re.sub(r"(?m)^( *)# ", r"\1", text)):
        project = load(tmp_path, version)
        assert (project.store, project.data.first_date) == ("gs://bucket/store", date(2024, 3, 13))
        assert inspect_source(project.data).summary.hashes == inspect_source(data).summary.hashes


def test_the_order_of_day_and_month_is_kept_for_later_files(tmp_path):
    write(tmp_path / "log/a.csv", HEADER + "".join(f"u,i,{day}/03/2024\n" for day in (13, 14, 15)))
    project = load(tmp_path, written(Project(data={"events": str(tmp_path / "log")})))
    write(tmp_path / "log/b.csv", f"{HEADER}u,i,01/04/2024\n")
    assert inspect_source(project.data).to_json()["last"] == "2024-04-01T00:00:00Z"


def test_settings_and_the_catalogue_are_carried_over(tmp_path):
    data = DataSettings(
        events=write(tmp_path / "a: #1 é.csv", "no\tyes\tevent\nu\ti\t007\n"),
        items=write(tmp_path / "items", "sku,name\ni,Tea\n"),
        source={"order": "file", "user_column": "no", "item_column": "yes", "separator": "tab"},
        event_types=["007"],
        memory_limit="1GiB",
        checks={"max_reject_share": 1e-5},
    )
    project = load(tmp_path, written(Project(data=data)))
    assert project.data.model_dump(exclude={"catalogue"}) == data.model_dump(exclude={"catalogue"})
    assert (project.data.catalogue.item_column, project.data.catalogue.title_column) == ("sku", "name")


@pytest.mark.parametrize("preset", [None, *preset_names()])
def test_every_section_keeps_what_a_preset_or_an_override_set(tmp_path, preset):
    overrides = [
        f"data.events={SAMPLES / 'plain.csv'}",
        "split.kind=time",
        "evaluation.request_time=as_of",
        "data.source={names: null, header: true}",
        "model.width=24",
        "train.early_stopping.patience=null",
        "train.clip_norm=1e-3",
        "compute.sharding.pinned={item: row_wise}",
        "tracking.loggers=[]",
    ]
    given = load_project(preset=preset, overrides=overrides)
    assert load(tmp_path, written(given)).model_copy(update={"data": given.data}) == given


def test_files_that_disagree_leave_detection_on(tmp_path):
    write(tmp_path / "log/a.csv", f"{HEADER}u,i,2024-03-13\n")
    write(tmp_path / "log/b.csv", "customer,sku,date\nu,i,2024-03-14\n")
    project = load(tmp_path, written(Project(data={"events": str(tmp_path / "log")})))
    assert inspect_source(project.data).summary.events == 2
