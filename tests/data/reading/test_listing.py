import pytest

from rec_pipeline.data.reading.listing import hive_columns, list_tables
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
