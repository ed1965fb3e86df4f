import csv
import io
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from rich.console import Console
from rich.table import Table

from rec_pipeline.cli import views
from rec_pipeline.cli.inspection import inspect_source
from rec_pipeline.cli.inspection_view import print_inspection
from rec_pipeline.cli.terminal import complain, out
from rec_pipeline.config.data import DataSettings
from rec_pipeline.errors import InputError
from tests.command import command
from tests.data.logs import HEADER, SECONDS, write

SAMPLES = Path(__file__).parents[1] / "data" / "samples"
EXPECTED = json.loads((SAMPLES / "expected.json").read_bytes())


def inspect(path, rejects_to=None, **settings):
    return inspect_source(DataSettings(events=str(path), **settings), rejects_to)


def printed(inspection):
    console = Console(file=io.StringIO(), width=300)
    print_inspection(inspection, console)
    return console.file.getvalue()


@pytest.mark.parametrize("name", EXPECTED)
def test_samples(name):
    expected = EXPECTED[name]
    if "error" in expected:
        with pytest.raises(InputError, match=expected["error"]):
            inspect(SAMPLES / name)
    else:
        found = json.loads(json.dumps(inspect(SAMPLES / name).to_json()))
        assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("ml-1m/ratings.dat", [1_000_209, 6040, 3706, 0]),
        ("ml-100k/u.data", [100_000, 943, 1682, 0]),
        ("beauty/events.csv", [198_502, 22_363, 12_101, 0]),
    ],
)
def test_public_logs(real_data, name, counts):
    found = inspect(real_data / name).to_json()
    assert [found[key] for key in ("events", "users", "items", "rejected")] == counts


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("exports/BX-Book-Ratings.csv", "order=file"),
        ("exports/game_play.dat", "order=file"),
        ("exports/open_bandit_random.csv", "no user column"),
        ("census-income/census-income.test.gz", "No header"),
        ("graphs/WN18RR/test.txt", "No header"),
    ],
)
def test_public_files_that_are_no_timed_logs(real_data, name, cause):
    with pytest.raises(InputError, match=cause):
        inspect(real_data / name)


def test_what_was_detected_is_shown():
    inspection = inspect(SAMPLES / "spreadsheet.csv")
    assert inspection.to_json()["detected"] == {
        "format": "csv",
        "encoding": "cp1252",
        "separator": ";",
        "skip_rows": 2,
        "header": True,
        "user_column": "Customer ID",
        "item_column": "Product ID",
        "timestamp_column": "Date",
        "value_column": "Price",
        "timestamp_format": "day_first",
    }
    assert all(part in printed(inspection) for part in ("Customer ID", "';'", "2024-03-14T20:00:00Z", "café"))


def test_only_the_first_twenty_item_ids_are_listed(tmp_path):
    log = write(tmp_path / "log", HEADER + "".join(f"u,{n},{SECONDS}\n" for n in range(50)))
    assert inspect(log).item_ids == sorted(map(str, range(50)))[:20]


def test_rejects_are_written_as_csv_or_parquet(tmp_path):
    for name in ("bad.csv", "bad.parquet"):
        inspect(SAMPLES / "two_bad_rows.csv", str(tmp_path / name))
    rows = csv.DictReader((tmp_path / "bad.csv").read_text().splitlines())
    assert [(row["line"], row["text"]) for row in rows] == [("101", ""), ("201", "yesterday")]
    assert pq.read_table(tmp_path / "bad.parquet")["line"].to_pylist() == [101, 201]


def test_rejects_never_overwrite_the_log(tmp_path):
    log = write(tmp_path / "log", f"{HEADER}u,i,{SECONDS}\n")
    with pytest.raises(InputError, match="one of the files"):
        inspect(log, rejects_to=log)


def test_too_many_rejects_are_reported_and_the_files_text_is_no_markup(tmp_path):
    text = printed(inspect(write(tmp_path / "log", f"{HEADER}u,[/bold]\x1b[2J,{SECONDS}\nu,,{SECONDS}\n")))
    assert "A run would stop" in text
    assert "[/bold]\\x1b[2J" in text


def test_a_catalogue_of_other_items_draws_a_warning(tmp_path):
    inspection = inspect(SAMPLES / "plain.csv", items=write(tmp_path / "items", "id,title\n1,One\n"))
    assert "lists none" in inspection.warnings[0]


def test_users_text_stays_text_in_the_rejects(tmp_path):
    bad = ["=cmd|x!A0", "+1", "-1", " @SUM(1)", "a;=1", "\x1b[2J\x9b\u202e", "\t=1"]
    log = write(tmp_path / "log", "user_id,item_id,timestamp\nu,i,1710320400\n" + "\n".join(bad))
    inspect(log, str(tmp_path / "bad.csv"))
    with (tmp_path / "bad.csv").open() as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    assert texts == ["'=cmd|x!A0", "'+1", "'-1", "' @SUM(1)", "a;'=1", r"\x1b[2J\x9b\u202e", r"\t=1"]


def test_rejects_are_not_written_where_a_run_would_read_them(tmp_path):
    write(tmp_path / "log", "user_id,item_id,timestamp\nu,i,1710320400\n")
    with pytest.raises(InputError, match=r"read as data\.events"):
        inspect(tmp_path, str(tmp_path / "bad.csv"))


def test_no_view_passes_an_escape_character_on(capsys):
    title = "\x1b]0;title\x07"
    views.show_verification(
        {"problems": [title], "ok": False} | dict.fromkeys(("artifacts", "snapshots", "files", "bytes"), 0)
    )
    out.print(Table(title))
    complain("Error", title)
    assert "".join(capsys.readouterr()).count(r"\x1b]0;title\x07") == 3


def test_an_id_that_the_locale_cannot_spell_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    log = write(tmp_path / "log", f"{HEADER}u,caf\xe9,{SECONDS}\n")
    assert r"caf\xe9" in command("inspect", log).stdout
