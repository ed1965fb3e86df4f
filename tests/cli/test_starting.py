import pytest

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.starting import write_project_file
from rec_pipeline.config.loading import load_project
from rec_pipeline.errors import InputError
from tests.data.logs import HEADER, SECONDS, write


def init(folder, *overrides):
    source = Source.of(None, str(folder / "log.csv"), None, str(folder / "store"), None, list(overrides))
    return write_project_file(source, folder / "pipeline.yaml")


def test_the_project_can_be_moved_with_its_folder(tmp_path):
    write(tmp_path / "old/log.csv", f"u;i;5;{SECONDS}\nu;j;4;{SECONDS}\n")
    result = init(
        tmp_path / "old",
        "data.source.header=false",
        "data.min_rating=4.5",
        "data.source.user_column=1",
        "data.source.item_column=2",
    )
    assert (result["events"], result["filtered"]) == (1, 1)
    new = (tmp_path / "old").rename(tmp_path / "new")
    project = load_project(str(new / "pipeline.yaml"))
    assert (project.data.events, project.store) == (str(new / "log.csv"), str(new / "store"))
    assert project.data.min_rating == 4.5
    assert sorted(path.name for path in new.iterdir()) == ["log.csv", "pipeline.yaml"]


def test_an_existing_file_is_kept(tmp_path):
    write(tmp_path / "log.csv", f"{HEADER}u,i,{SECONDS}\n")
    write(tmp_path / "pipeline.yaml", "mine")
    with pytest.raises(InputError, match="exists"):
        init(tmp_path)
    assert (tmp_path / "pipeline.yaml").read_text() == "mine"


def test_a_log_that_is_refused_leaves_no_file(tmp_path):
    write(tmp_path / "log.csv", "user_id,timestamp\nu,1\n")
    with pytest.raises(InputError, match="no item column"):
        init(tmp_path)
    assert not (tmp_path / "pipeline.yaml").exists()
