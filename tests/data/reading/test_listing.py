import pytest

from rec_pipeline.config.loading import load_models
from rec_pipeline.data.event_log import find_log
from rec_pipeline.data.reading.listing import hive_columns, list_tables, would_list
from rec_pipeline.errors import InputError
from tests.data.logs import write


def listed(folder, names, pattern="", **options):
    for name in names:
        write(folder / name, "x")
    listing = list_tables(f"{folder}/{pattern}", "data.events", **options)
    return [file.uri.removeprefix(f"{folder}/") for file in listing.files], listing.warnings


@pytest.mark.parametrize("pattern", ["", "**"])
def test_markers_are_passed_over_and_numbers_sort_by_value(tmp_path, pattern):
    markers = ["_SUCCESS", ".part-2.crc", "_temporary/0/part-1", "a/.DS_Store", "a_$folder$", "~$a.csv"]
    names, warnings = listed(tmp_path / "_logs (1)", ["part-10", "part-2", "_dt=1/a", *markers], pattern)
    assert (names, warnings) == (["_dt=1/a", "part-2", "part-10"], [])


def test_what_is_not_data_is_named_in_a_warning(tmp_path):
    write(tmp_path / "empty.csv", "")
    names, warnings = listed(tmp_path, ["README.txt", "s.inter", "s.item"], recbole_suffix=".inter")
    assert names == ["s.inter"]
    assert warnings == ["Passed over as empty or not data: README.txt, empty.csv, s.item."]


def test_the_projects_other_files_are_not_events(tmp_path):
    others = [str(tmp_path / "items.csv"), str(tmp_path / "store"), str(tmp_path.parent)]
    assert listed(tmp_path, ["a.csv", "items.csv", "store/x/y.parquet"], others=others) == (["a.csv"], [])


def test_a_file_that_is_named_is_read_whatever_its_name(tmp_path):
    assert listed(tmp_path, ["_events.md"], "_events.md") == (["_events.md"], [])


@pytest.mark.parametrize(
    ("names", "cause"),
    [([], "There is no file"), (["_SUCCESS"], "holds no table"), (["_delta_log/0.json", "a"], "Delta table")],
)
def test_refusals(tmp_path, names, cause):
    with pytest.raises(InputError, match=cause):
        listed(tmp_path, names)


def test_hive_names():
    uri = "gs://b/log/dt=2024-03-01/kind=add%20to%20cart/shop=__HIVE_DEFAULT_PARTITION__/a=b.csv"
    assert hive_columns(uri) == {"dt": "2024-03-01", "kind": "add to cart", "shop": None}


@pytest.mark.parametrize("events", ["logs", "logs/**", "link"])
def test_no_model_reads_a_file_that_any_model_names_as_events(tmp_path, monkeypatch, events):
    for name in ("a.csv", "allow.txt", "block-1.txt", "gone/1", "rows.csv", "store/models/lists/x.parquet"):
        write(tmp_path / "logs" / name, "x")
    (tmp_path / "link").symlink_to("logs")
    monkeypatch.chdir(tmp_path)
    models = load_models(
        overrides=[
            *(f"data.events={events}", "store=logs/store", "recommend.allow_items=logs/allow.txt"),
            *("models.lists.recommend.block_items=logs/block-*", "models.graph.model.kind=kge"),
            *("models.graph.data.exclude_users=logs/gone", "models.ranker.model.kind=masknet"),
            "models.ranker.recommend.candidates=logs/rows.csv",
        ]
    )
    for model in models.values():
        assert [file.uri.rpartition("/")[2] for file in find_log(model.data).files] == ["a.csv"]


@pytest.mark.parametrize(
    ("source", "listed"),
    [("", True), ("**.csv", True), ("a*", True), ("a/bad.csv", True), ("*.csv", False), ("a/b", False)],
)
def test_whether_a_new_file_would_be_read(tmp_path, source, listed):
    assert would_list(f"{tmp_path}/{source}", f"{tmp_path}/a/bad.csv") == listed
    assert not would_list(f"{tmp_path}/{source}", f"{tmp_path}/a/_bad.csv")
