import numpy as np
import pytest

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.starting import show_start, write_project_file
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


def shop(folder, days=56, visits=8, basket=1, items=lambda user, day, draw: (user + day) % 60, more=""):
    """200 users who each come `visits` times. `more` is a further column and its values, with commas."""
    random, (name, *values) = np.random.default_rng(0), more.split(",")
    lines = [
        f"{user},{items(user, day, random.integers(10**6))},{SECONDS + day * 86400 + visit}"
        + (f",{random.choice(values)}" if name else "")
        for user in range(200)
        for visit, day in enumerate(random.integers(days, size=visits) if visits else [user % days] * 4)
        for _ in range(basket)
    ]
    write(folder / "log.csv", "\n".join([f"{HEADER.strip()}{name and ','}{name}", *lines]))


@pytest.mark.parametrize(
    ("log", "traits"),
    [
        ({}, {"new items", "returning users"}),
        (
            {"basket": 3, "items": lambda user, day, draw: user + draw % 6},
            {"baskets", "repeats", "returning users"},
        ),
        ({"more": "event,view,buy"}, {"event types", "new items", "returning users"}),
        ({"visits": 0, "days": 12, "items": lambda user, day, draw: draw}, {"sessions", "new items"}),
        ({"items": lambda user, day, draw: day * 500 + draw % 500}, {"short-lived items", "new items"}),
    ],
)
def test_it_says_what_kind_of_log_this_is(tmp_path, capsys, log, traits):
    shop(tmp_path, **log)
    result = init(tmp_path, "gate.min_users=20")
    assert (result["traits"].keys(), result["obstacles"]) == (traits, [])
    show_start(result, tmp_path / "pipeline.yaml")
    printed, text = capsys.readouterr().out, (tmp_path / "pipeline.yaml").read_text()
    assert "Next: rec-pipeline run" in printed
    assert all(name in printed and f"## {name.capitalize()}: " in text for name in traits)
    assert load_project(str(tmp_path / "pipeline.yaml")).split.kind == "time"


@pytest.mark.parametrize(
    ("log", "setting", "cause"),
    [
        ({"more": "rating,5,5,5,x"}, "data.min_rating=1", "max_reject_share"),
        ({"visits": 1}, "train.epochs=1", "No user has"),
        ({"days": 2}, "split.kind=time", "leaves none to train on"),
        ({"more": "event,view,buy"}, "recommend.target_events=sale", "names 'sale'"),
        ({}, "recommend.block_items=nowhere.txt", "nowhere.txt"),
        ({}, "model.items.kind=ids_and_features", "needs a catalogue"),
        ({}, "gate.min_users=201", "promote no model"),
    ],
)
def test_it_does_not_say_to_run_when_that_would_give_no_lists(tmp_path, capsys, log, setting, cause):
    shop(tmp_path, **log)
    show_start(init(tmp_path, setting), tmp_path / "pipeline.yaml")
    printed = capsys.readouterr().out
    assert cause in printed
    assert "Next:" not in printed
    assert (tmp_path / "pipeline.yaml").exists()


@pytest.mark.parametrize(("days", "order"), [(2, "time"), (56, "file")])
def test_a_log_without_periods_gets_leave_one_out(tmp_path, days, order):
    shop(tmp_path, days)
    result = init(tmp_path, f"data.source.order={order}")
    assert (result["obstacles"], "leave_one_out" in str(result["traits"])) == ([], True)
    assert load_project(str(tmp_path / "pipeline.yaml")).split.kind == "leave_one_out"


def test_it_counts_what_is_left_out_and_fixes_the_guests_id(tmp_path):
    rows = [f"{n % 60},i{n % 7},{SECONDS + n},1,Thing {n % 7}" for n in range(120)]
    rows += [f"0,i1,{SECONDS},1,Thing 1"] * 298 + [f"1,i1,{SECONDS},-1,damaged"]
    write(tmp_path / "log.csv", "\n".join([f"{HEADER.strip()},quantity,description", *rows]))
    result = init(tmp_path)
    assert (result["left_out"], result["titled_items"]) == ({"guests": 300, "returns": 1}, 7)
    assert {"guests", "returns", "titles"} <= result["traits"].keys()
    source = load_project(str(tmp_path / "pipeline.yaml")).data.source
    assert (source.guest_ids, source.title_column) == (("0",), "description")
